//! Asking LVM's reporting commands.

use pvbook_converge::{Error, Result};

use crate::host::admin::{Answer, check_word};

/// Shell text that prints `columns` of `vgs`, `lvs` or `pvs` in a field of that name. Sizes are in bytes.
pub(super) fn report(command: &str, columns: &str) -> String {
    format!(
        "pv_need {command} 'install lvm2'\n\
         r=$({command} --noheadings --nosuffix --units b --separator ';' -o {columns}) || exit\n\
         pv_field {command} \"$r\"\n"
    )
}

pub(super) fn rows<const COLUMNS: usize>(
    answer: &Answer,
    command: &str,
) -> Result<Vec<[String; COLUMNS]>> {
    let mut rows = Vec::new();
    for line in answer
        .get(command)
        .lines()
        .filter(|line| !line.trim().is_empty())
    {
        let cells: Vec<_> = line.trim().split(';').map(str::to_owned).collect();
        let unreadable = |_| Error::failed(format!("cannot read this line of {command}: {line}"));
        rows.push(cells.try_into().map_err(unreadable)?);
    }
    Ok(rows)
}

pub(super) fn number(cell: &str) -> Result<u64> {
    cell.parse()
        .map_err(|_| Error::failed(format!("LVM gave {cell:?} for a number")))
}

/// The fifth of a logical volume's attributes is its state (lvs(8)).
pub(super) fn is_active(attributes: &str) -> bool {
    attributes.chars().nth(4) == Some('a')
}

pub(super) fn check_volume_name(argument: &str, name: &str) -> Result<()> {
    check_word(argument, name)?;
    if !name
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "+_.-".contains(c))
    {
        let problem = format!("`{argument}` may hold letters, digits and `+_.-`: {name:?}");
        return Err(Error::invalid(problem).at(argument));
    }
    Ok(())
}
