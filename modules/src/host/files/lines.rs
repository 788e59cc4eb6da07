//! A file as a list of lines, for modules that keep one entry in a table such as `/etc/fstab`.

use pvbook_converge::Result;

use super::{Access, Edit, File, TextFile, WriteOptions};

impl File {
    fn text_file(&self) -> Result<TextFile> {
        self.editable(true).map(TextFile::read)
    }

    /// Its lines, without their ends; none if there is no file.
    pub fn lines(&self) -> Result<Vec<String>> {
        Ok(self.text_file()?.lines())
    }

    /// The edit, if one is needed, that gives it these lines. A file that has them keeps its bytes, and is not made if there are none.
    pub fn with_lines(&self, wanted: &[String]) -> Result<Option<Edit>> {
        if self.lines()? == wanted {
            return Ok(None);
        }
        self.edit_lines(
            wanted,
            WriteOptions {
                parents: true,
                ..WriteOptions::new(&Access::default())
            },
        )
    }

    /// As [`File::edit`], for lines. The file keeps its byte-order mark and its line ends.
    pub fn edit_lines(&self, wanted: &[String], options: WriteOptions<'_>) -> Result<Option<Edit>> {
        self.edit(&self.text_file()?.with_lines(wanted)?, options)
    }

    /// A warning for a table that is saved in a way that the program which reads it does not understand.
    pub fn format_warning(&self) -> Option<String> {
        let obstacle = self.text_file().ok()?.obstacle_for_unix()?;
        Some(format!(
            "{} {obstacle}; save it as plain UTF-8 with line feeds",
            self.path
        ))
    }
}
