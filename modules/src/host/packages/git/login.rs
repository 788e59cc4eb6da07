//! The user and password of a repository's URL, which git gets from a credential helper. In the URL they would be
//! among the arguments of git and of git-remote-https, where `ps` shows them, and in `.git/config`.

use percent_encoding::percent_decode_str;
use pvbook_converge::Result;
use pvbook_remote::quote;
use url::Url;

use crate::host::admin::check_line;

/// `printf` is part of the shell, so the password is in no process's arguments.
const HELPER: &str = r#"!f() { [ "$1" != get ] || printf 'username=%s\npassword=%s\n' "$pv_git_user" "$pv_git_password"; }; f"#;

pub(super) struct Login {
    /// The repository's URL without the user and the password.
    pub url: String,
    /// The scheme, host and port. No other server, such as that of a submodule, is given the password.
    server: String,
    user: String,
    password: String,
}

impl Login {
    /// The login in an HTTP or HTTPS URL, if it has a password.
    pub fn in_url(text: &str) -> Option<Self> {
        let url = Url::parse(text)
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"))?;
        let decode = |part| percent_decode_str(part).decode_utf8_lossy().into_owned();
        let user = decode(url.username());
        let password = decode(url.password()?);
        let server = url.origin().ascii_serialization();
        let url = format!("{server}{}", &url[url::Position::BeforePath..]);
        Some(Self {
            url,
            server,
            user,
            password,
        })
    }

    /// Shell text that puts the user and the password where the helper finds them.
    pub fn exports(&self) -> Result<String> {
        check_line("repo", &self.user)?;
        check_line("repo", &self.password)?;
        Ok(format!(
            "export pv_git_user={} pv_git_password={}\n",
            quote(&self.user),
            quote(&self.password)
        ))
    }

    /// Options for git. The empty helper turns off the user's own, which might store the password.
    pub fn options(&self) -> String {
        let key = format!("credential.{}.helper", self.server);
        format!(
            " -c {} -c {}",
            quote(&format!("{key}=")),
            quote(&format!("{key}={HELPER}"))
        )
    }
}
