//! The fields that `uri` makes of an HTTP response.

use pvbook_converge::{CENSORED, Json, Map};
use url::Url;

use crate::host::files::http::{Client, Response, without_login};

fn is_json(response: &Response) -> bool {
    let content_type = response.headers.get("content-type");
    let media_type = content_type.and_then(|value| value.split(';').next());
    let media_type = media_type.unwrap_or_default().trim().to_ascii_lowercase();
    media_type.ends_with("json") || media_type.ends_with("/javascript")
}

/// `location` as an absolute address, unless it is one. It may have the scheme of `base` and still no host.
fn resolve(location: &str, base: &str) -> Option<Url> {
    let base = Url::parse(base).ok()?;
    let reference = match location.split_once("://") {
        Some((scheme, path)) if scheme == base.scheme() && path.starts_with('/') => path,
        Some(_) if Url::parse(location).is_ok() => return None,
        _ => location,
    };
    base.join(reference).ok()
}

fn masked(text: &str, password: &str) -> String {
    if text == password {
        CENSORED.to_owned()
    } else {
        text.replace(password, "********")
    }
}

/// Takes `password` out of the texts and the keys in `value`.
fn mask(value: &mut Json, password: &str) {
    match value {
        Json::String(text) => *text = masked(text, password),
        Json::Array(items) => {
            for item in items {
                mask(item, password);
            }
        }
        Json::Object(fields) => {
            for (key, mut field) in std::mem::take(fields) {
                mask(&mut field, password);
                fields.insert(masked(&key, password), field);
            }
        }
        Json::Null | Json::Bool(_) | Json::Number(_) => {}
    }
}

/// The result never holds the task's password, which a server may send back. Reports would mask most of it, but they
/// leave a key that looks like a field's name.
pub(super) fn describe(
    response: &Response,
    body: &[u8],
    client: &Client,
    return_content: bool,
    is_accepted: bool,
) -> Map {
    let password = client.password();
    let mut result = Map::new();
    for (name, value) in &response.headers {
        let name = match password {
            Some(password) if name != "location" && name != "content-type" => {
                masked(name, &password.to_ascii_lowercase())
            }
            _ => name.clone(),
        };
        result.insert(name.replace('-', "_"), value.as_str().into());
    }
    // The server must not set the task's own outcome, nor its facts.
    result.retain(|name, _| {
        !name.starts_with("ansible_")
            && !["changed", "failed", "skipped", "unreachable"].contains(&name.as_str())
    });
    let text = response.text(body);
    if is_json(response)
        && let Ok(json) = serde_json::from_str(&text)
    {
        result.insert("json".into(), json);
    }
    if response.is_success() {
        result.insert("cookies_string".into(), response.cookies_string().into());
        let cookies = response.cookies.clone().into_iter().collect();
        result.insert("cookies".into(), cookies);
    } else if is_accepted && !return_content && !is_json(response) {
        result.insert("body".into(), text.as_str().into());
    }
    if return_content {
        result.insert("content".into(), text.into());
    }
    let final_url = without_login(match &response.url {
        Some(last) if response.redirected => last,
        _ => &client.url,
    });
    if let Some(location) = response.headers.get("location")
        && let Some(absolute) = resolve(location, &final_url)
    {
        result.insert("location".into(), absolute.as_str().into());
    }
    result.insert("url".into(), final_url.into());
    result.insert("redirected".into(), response.redirected.into());
    result.insert("status".into(), response.status.into());
    result.insert("msg".into(), response.message.as_str().into());
    if let Some(password) = password {
        for value in result.values_mut() {
            mask(value, password);
        }
    }
    result
}
