//! `pve_api`

use pvbook_cluster::raw::{self, RawGet};
use pvbook_converge::{
    AtArgument, Change, Effect, Error, Intent, Json, KnownArgs, Map, Module, Observer, Plan, Pve,
    Report, Result, Scope, Spec, Step,
};
use pvbook_pve::{Method, Request};
use schemars::JsonSchema;
use serde::Deserialize;

use super::fields::{is_secret, send, wire};

pub(super) static SPEC: Spec = Spec::pve::<Api>("pve_api")
    .returns(&[
        ("data", "PVE's answer."),
        (
            "upid",
            "The task that the call started and that has now ended, or null.",
        ),
    ])
    .may_change(may_change)
    .example(
        "
- pve_api: { path: /cluster/status }
  register: status
- pve_api: { method: POST, path: /nodes/pve1/apt/update }
",
    );

fn may_change(args: &KnownArgs) -> Vec<Scope> {
    let method = args.text("method").map(|method| method.parse::<Method>());
    if args.given("method").is_none() || matches!(method, Some(Ok(Method::Get))) {
        return Vec::new();
    }
    let Some(Ok(path)) = args.text("path").as_deref().map(api_path) else {
        return vec![Scope::everything()];
    };
    let method = method.and_then(Result::ok).unwrap_or(Method::Delete);
    changed_by_known(Request::new(method, path), args.given("params"))
}

/// What a request may change whose parameters, a map, may not all have been rendered.
pub(super) fn changed_by_known(mut request: Request, params: Option<&Json>) -> Vec<Scope> {
    let mut scopes = Vec::new();
    match params {
        Some(Json::Object(params)) => {
            for (key, value) in params {
                if KnownArgs::is_known(&wire(value)) {
                    request = send(request, key, value, true);
                } else if raw::GUEST_PARAMS.contains(&key.as_str()) {
                    scopes = Scope::whole_guest(None);
                }
            }
        }
        Some(_) => scopes = Scope::whole_guest(None),
        None => {}
    }
    scopes.extend(raw::changed_by(&request));
    scopes
}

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
            .help("write one such as /cluster/options, with no host, no query and no empty part")
            .at("path"));
    }
    Ok(format!("/{path}"))
}

/// A new token's secret, a ticket, and the keys that PVE does give back, such as a realm's `client-key`.
fn secrets(reply: &Json) -> Vec<&str> {
    let mut pointers = vec!["/ticket", "/CSRFPreventionToken", "/config/encryption-key"];
    if reply.get("full-tokenid").is_some() {
        pointers.push("/value");
    }
    let mut values: Vec<&Json> = pointers.iter().filter_map(|at| reply.pointer(at)).collect();
    for (key, value) in reply.as_object().into_iter().flatten() {
        if is_secret(key) {
            values.push(value);
        }
    }
    values.into_iter().filter_map(Json::as_str).collect()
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
        let mut method = Method::Get;
        if let Some(given) = &self.method {
            method = given.parse().map_err(Error::from).at("method")?;
        }
        let mut request = Request::new(method, api_path(&self.path)?);
        for (key, value) in &self.params {
            if !value.is_null() {
                request = send(request, key, value, true);
            }
        }
        Ok(request)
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
        for (key, value) in &request.params {
            if is_secret(key) {
                observer.secret(value);
            }
        }
        let reply = if request.is_write() {
            note_intent(&pve, &request);
            observer.done(&request.to_string()).map(|done| done.reply)
        } else {
            Some(pve.read(RawGet(&request)).await?)
        };
        for secret in reply.iter().flat_map(secrets) {
            observer.secret(secret);
        }
        Ok(reply)
    }

    fn plan(&self, reply: Option<Json>) -> Result<Plan> {
        let Some(data) = reply else {
            let request = self.request()?;
            let effect = Effect::Unknown(raw::changed_by(&request));
            let step = Step::api(request.to_string(), request, effect).action();
            return Ok(Change::new(Report::new()).step(step).unforeseeable().into());
        };
        let upid = data
            .as_str()
            .filter(|text| text.starts_with("UPID:"))
            .map(str::to_owned);
        Ok(Report::new().with("data", data).with("upid", upid).into())
    }
}
