//! `pve_api`

use pvbook_converge::{
    Change, Error, Intent, Json, Map, Module, Observer, Plan, Pve, Report, Result, Spec, Step,
};
use pvbook_pve::{Method, Request};
use schemars::JsonSchema;
use serde::Deserialize;

use super::fields::{is_secret, send};

pub(super) static SPEC: Spec = Spec::pve::<Api>("pve_api")
    .returns(&[
        ("data", "PVE's answer."),
        (
            "upid",
            "The task that the call started and that has now ended, or null.",
        ),
    ])
    .example(
        "
- pve_api: { path: /cluster/status }
  register: status
- pve_api: { method: POST, path: /nodes/pve1/apt/update }
",
    );

/// Makes one call to the API, and waits for the task that it starts.
///
/// A GET changes nothing, is repeated through faults, and also runs in check mode. Any other call is an action: it
/// always counts as a change, cannot be planned, and is never sent again once it may have run.
#[derive(Deserialize, JsonSchema)]
struct Api {
    /// The path below `/api2/json`, without a query.
    path: String,
    /// `GET`, `POST`, `PUT` or `DELETE`. By default `GET`.
    method: Option<String>,
    /// A list is sent as an array, a map as a property string, and a boolean as 1 or 0.
    #[serde(default)]
    params: Map,
}

pub(super) fn api_path(given: &str) -> Result<String> {
    let path = given
        .trim()
        .trim_start_matches('/')
        .trim_start_matches("api2/json")
        .trim_matches('/');
    let strays = path.split('/').any(|part| matches!(part, "" | "." | ".."));
    if strays || path.contains(|c: char| "?#\\".contains(c) || c.is_whitespace()) {
        let shown = given.split('?').next().unwrap_or_default();
        return Err(Error::invalid(format!("{shown:?} is not a plain API path"))
            .help("write one such as /cluster/options, with no host, no query and no empty part"));
    }
    Ok(format!("/{path}"))
}

/// A new token's secret, a ticket, and the keys that PVE does give back, such as a realm's `client-key`.
fn secrets(reply: &Json) -> impl Iterator<Item = &str> {
    let token = reply.get("full-tokenid").and(reply.get("value"));
    let known =
        ["/ticket", "/CSRFPreventionToken", "/config/encryption-key"].map(|at| reply.pointer(at));
    let named = reply
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(key, _)| is_secret(key));
    known
        .into_iter()
        .chain([token])
        .flatten()
        .chain(named.map(|(_, value)| value))
        .filter_map(Json::as_str)
}

/// Lets `sdn_apply` tell what this call stages from other people's changes.
fn note_intent(pve: &Pve<'_>, request: &Request) {
    let mut keys = Vec::new();
    for (key, value) in &request.params {
        match key.as_str() {
            "delete" => keys.extend(value.split(',').map(str::to_owned)),
            _ => keys.push(key.clone()),
        }
    }
    match request.method {
        Method::Delete => pve.note_intent(&request.path, Intent::Absent),
        Method::Post => {
            let ids = ["zone", "vnet", "controller", "id", "node_id"];
            for (_, id) in request
                .params
                .iter()
                .filter(|(key, _)| ids.contains(&key.as_str()))
            {
                pve.note_intent(
                    &format!("{}/{id}", request.path),
                    Intent::Present(keys.clone()),
                );
            }
        }
        _ => pve.note_intent(&request.path, Intent::Present(keys)),
    }
}

impl Api {
    fn request(&self) -> Result<Request> {
        let method = self.method.as_deref().map_or(Ok(Method::Get), str::parse)?;
        let given = self.params.iter().filter(|(_, value)| !value.is_null());
        let request = Request::new(method, api_path(&self.path)?);
        Ok(given.fold(request, |request, (key, value)| {
            send(request, key, value, true)
        }))
    }
}

impl Module for Api {
    /// The answer, once there is one.
    type Observed = Option<Json>;

    fn check(&self) -> Result<()> {
        self.request().map(drop)
    }

    async fn observe(&self, observer: &Observer) -> Result<Option<Json>> {
        let (pve, request) = (observer.pve()?, self.request()?);
        request
            .params
            .iter()
            .filter(|(key, _)| is_secret(key))
            .for_each(|(_, value)| observer.secret(value));
        let reply = if request.is_write() {
            note_intent(&pve, &request);
            observer.done(&request.to_string()).map(|done| done.reply)
        } else {
            pve.path_is_current(&request.path)?;
            let params: Vec<_> = request
                .params
                .iter()
                .map(|(key, value)| (key.as_str(), value.as_str()))
                .collect();
            Some(pve.query(&request.path, &params).await?)
        };
        reply
            .iter()
            .flat_map(secrets)
            .for_each(|secret| observer.secret(secret));
        Ok(reply)
    }

    fn plan(&self, reply: Option<Json>) -> Result<Plan> {
        let Some(data) = reply else {
            let request = self.request()?;
            let step = Step::api_without_effect(request.to_string(), request).action();
            return Ok(Change::new(Report::new()).step(step).unforeseeable().into());
        };
        let upid = data
            .as_str()
            .filter(|text| text.starts_with("UPID:"))
            .map(str::to_owned);
        Ok(Report::new().with("data", data).with("upid", upid).into())
    }
}
