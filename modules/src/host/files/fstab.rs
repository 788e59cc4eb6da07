//! The format of `/etc/fstab` and `/proc/mounts`.

const ESCAPES: [(&str, &str); 4] = [
    ("\\", r"\134"),
    (" ", r"\040"),
    ("\t", r"\011"),
    ("\n", r"\012"),
];

pub(crate) fn unescape(field: &str) -> String {
    let mut text = field.to_owned();
    for (plain, escaped) in ESCAPES.iter().rev() {
        text = text.replace(escaped, plain);
    }
    text
}

fn escape(field: &str) -> String {
    let mut text = field.to_owned();
    for (plain, escaped) in ESCAPES {
        text = text.replace(plain, escaped);
    }
    text
}

#[derive(Clone, PartialEq)]
pub(crate) struct Entry {
    pub source: String,
    pub path: String,
    pub kind: String,
    pub options: String,
    pub dump: String,
    pub pass: String,
}

impl Entry {
    pub fn parse(line: &str) -> Option<Self> {
        let mut fields = line
            .split_whitespace()
            .take_while(|field| !field.starts_with('#'))
            .map(unescape);
        let source = fields.next()?;
        let path = fields.next()?;
        let kind = fields.next()?;
        let [options, dump, pass] =
            ["defaults", "0", "0"].map(|default| fields.next().unwrap_or(default.into()));
        Some(Self {
            source,
            path,
            kind,
            options,
            dump,
            pass,
        })
    }

    pub fn line(&self) -> String {
        [
            &self.source,
            &self.path,
            &self.kind,
            &self.options,
            &self.dump,
            &self.pass,
        ]
        .map(|field| escape(field))
        .join(" ")
    }
}
