//! Values on their way out of a script.

use pvbook_converge::{Error, Observer, Result};
use pvbook_remote::Script;

/// Named values that a script printed, each after `pv_field NAME`. They may hold any byte.
#[derive(Default)]
pub(crate) struct Fields(Vec<(String, Vec<u8>)>);

impl Fields {
    /// Runs a script that changes nothing. Its failure is the task's.
    pub async fn read(observer: &Observer, script: Script) -> Result<Self> {
        let (script, mark) = Self::prepare(script);
        let output = observer.read(&script).await?;
        if !output.success() {
            return Err(Error::failed(output.complaint()));
        }
        Ok(Self::parse(&output.stdout, &mark))
    }

    /// What comes before each field. It is the same all through a run, so that two plans for the same work are equal.
    pub fn mark() -> &'static str {
        static MARK: std::sync::OnceLock<String> = std::sync::OnceLock::new();
        MARK.get_or_init(|| format!("field{:024x}", fastrand::u128(..) >> 32))
    }

    /// Defines `pv_field` for the script, and returns the mark that [`Fields::parse`] needs.
    pub fn prepare(script: Script) -> (Script, String) {
        let mark = Self::mark().to_owned();
        (
            script.preceded_by(&format!(
                "pv_mark={mark}; pv_field() {{ printf '{mark}%s=%s' \"$1\" \"${{2-}}\"; }}"
            )),
            mark,
        )
    }

    pub fn parse(mut bytes: &[u8], mark: &str) -> Self {
        let mark = mark.as_bytes();
        let mut fields = Vec::new();
        loop {
            let end = bytes
                .windows(mark.len())
                .position(|window| window[0] == mark[0] && window == mark);
            let field = &bytes[..end.unwrap_or(bytes.len())];
            if let Some(equals) = field.iter().position(|&byte| byte == b'=') {
                fields.push((
                    String::from_utf8_lossy(&field[..equals]).into_owned(),
                    field[equals + 1..].to_vec(),
                ));
            }
            match end {
                Some(end) => bytes = &bytes[end + mark.len()..],
                None => return Self(fields),
            }
        }
    }

    pub fn all<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a [u8]> {
        self.0
            .iter()
            .filter(move |(key, _)| key == name)
            .map(|(_, value)| value.as_slice())
    }

    pub fn has(&self, name: &str) -> bool {
        self.all(name).next().is_some()
    }

    pub fn take(&mut self, name: &str) -> Option<Vec<u8>> {
        self.0
            .iter_mut()
            .find(|(key, _)| key == name)
            .map(|(_, value)| std::mem::take(value))
    }

    pub fn text(&self, name: &str) -> Option<String> {
        self.all(name)
            .next()
            .map(|value| String::from_utf8_lossy(value).into_owned())
    }

    /// A program's output, less its final line break.
    pub fn line(&self, name: &str) -> Option<String> {
        self.text(name)
            .map(|text| text.strip_suffix('\n').unwrap_or(&text).to_owned())
    }

    /// The hash in the output of a program such as `sha1sum`.
    pub fn hash(&self, name: &str) -> Option<String> {
        let line = self.text(name)?;
        line.split_whitespace().next().map(str::to_owned)
    }

    /// Cuts the list before each field called `name`.
    pub fn groups(self, name: &str) -> Vec<Self> {
        let mut groups: Vec<Self> = Vec::new();
        for field in self.0 {
            if field.0 == name {
                groups.push(Self::default());
            }
            if let Some(group) = groups.last_mut() {
                group.0.push(field);
            }
        }
        groups
    }
}
