//! A file as a list of lines, for modules that keep one entry in a table such as `/etc/fstab`.

use pvbook_converge::Result;

use super::{Access, Edit, File, Writing, decode, encode};

/// The lines of `bytes`, without their line breaks.
pub(crate) fn lines(bytes: &[u8]) -> Vec<String> {
    decode(bytes).split_terminator('\n').map(str::to_owned).collect()
}

/// The inverse of [`lines`].
pub(crate) fn joined(lines: &[String]) -> Vec<u8> {
    encode(&lines.iter().flat_map(|line| [line, "\n"]).collect::<String>())
}

impl File {
    /// Its lines; none if there is no file.
    pub fn lines(&self) -> Result<Vec<String>> {
        self.editable(true).map(lines)
    }

    /// What it takes to give it these lines. A file that has them keeps its bytes, and is not made if there are none.
    pub fn with_lines(&self, wanted: &[String]) -> Result<Option<Edit>> {
        if self.lines()? == wanted {
            return Ok(None);
        }
        self.edit(&joined(wanted), Writing { parents: true, ..Writing::new(&Access::default()) })
    }
}
