//! The fields that `uri` makes of an HTTP response.

use pvbook_converge::Map;
use url::Url;

use crate::host::files::http::{Response, without_login};

fn is_json(response: &Response) -> bool {
    let content_type = response.headers.get("content-type");
    let media_type = content_type.and_then(|value| value.split(';').next());
    let media_type = media_type.unwrap_or_default().trim().to_ascii_lowercase();
    media_type.ends_with("json") || media_type.ends_with("/javascript")
}

/// `url` is the one that was asked for.
pub(super) fn describe(
    response: &Response,
    body: &[u8],
    url: &str,
    return_content: bool,
    is_accepted: bool,
) -> Map {
    let mut result: Map = response
        .headers
        .iter()
        .map(|(name, value)| (name.replace('-', "_"), value.as_str().into()))
        .collect();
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
        _ => url,
    });
    if let Some(location) = response.headers.get("location")
        && Url::parse(location).is_err()
        && let Ok(absolute) = Url::parse(&final_url).and_then(|base| base.join(location))
    {
        result.insert("location".into(), absolute.as_str().into());
    }
    result.insert("url".into(), final_url.into());
    result.insert("redirected".into(), response.redirected.into());
    result.insert("status".into(), response.status.into());
    result.insert("msg".into(), response.message.as_str().into());
    result
}
