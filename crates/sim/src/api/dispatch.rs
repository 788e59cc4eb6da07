//! Takes a request from the wire to its handler: faults, login, permission, hop, parameters.

use std::rc::Rc;
use std::time::Duration;

use serde_json::Value;

use super::auth;
use super::call::Context;
use super::route::{Data, Permission, Route};
use crate::error::{Failure, Outcome, die, reject};
use crate::fault::Pick;
use crate::http::{Incoming, Response};
use crate::runtime::Sim;
use crate::schema::{self, formats};
use crate::world::Caller;
use crate::{Effect, Request, When};

/// The inner hop's 30 s limit is scaled, but never so far that a busy machine could trip it.
const SHORTEST_HOP_LIMIT: Duration = Duration::from_secs(3);

/// A request on its way to a handler.
struct Passage {
    sim: Rc<Sim>,
    entry: String,
    incoming: Incoming,
    picks: Vec<Pick>,
    number: Option<u64>,
}

/// Answers a request. `None` closes the connection without a word.
pub(crate) async fn answer(
    sim: Rc<Sim>,
    entry: String,
    connection: u64,
    mut incoming: Incoming,
) -> Option<Response> {
    let _busy = sim.busy();
    let extjs_path = incoming.path.strip_prefix("/api2/extjs");
    let is_extjs = extjs_path.is_some();
    let Some(path) = extjs_path
        .or(incoming.path.strip_prefix("/api2/json"))
        .map(String::from)
    else {
        return Some(Response::refusal(
            501,
            &format!("no such file '{}'", incoming.path),
            sim.version,
        ));
    };
    incoming.path = path;
    let method = incoming.head.method.clone();
    let number = sim.journal.borrow_mut().open(|| Request {
        connection,
        entry: entry.clone(),
        method: method.clone(),
        path: incoming.path.clone(),
        params: incoming.params.clone(),
        received: sim.began.elapsed(),
        ..Request::default()
    });
    run_hooks(&sim, number, When::Before).await;

    let picks = sim.faults.borrow_mut().pick(&method, &incoming.path);
    let effect = sim.faults.borrow_mut().strike(&picks, false);
    sim.journal
        .borrow_mut()
        .amend(Some(number), |request| request.fault.clone_from(&effect));
    let passage = Passage {
        sim: Rc::clone(&sim),
        entry,
        incoming,
        picks,
        number: Some(number),
    };
    let is_proxied = effect == Some(Effect::StandardPhrase);
    let response = passage.suffer(effect).await;

    run_hooks(&sim, number, When::After).await;
    sim.journal.borrow_mut().amend(Some(number), |request| {
        request.answered = Some(sim.began.elapsed());
        request.status = response.as_ref().map(|response| response.status);
        request.reason = response
            .as_ref()
            .map(|response| response.reason.clone())
            .unwrap_or_default();
    });
    let response = if is_extjs {
        response.map(Response::for_extjs)
    } else {
        response
    };
    if is_proxied {
        response.map(Response::with_standard_phrase)
    } else {
        response
    }
}

async fn run_hooks(sim: &Sim, number: u64, when: When) {
    let hooks = sim.journal.borrow_mut().take_hooks(number, when);
    for hook in hooks {
        // On another thread, so that a hook may itself control the simulator.
        let _ = tokio::task::spawn_blocking(hook).await;
    }
}

/// Calls the API as `root@pam` on the node itself, past faults and the request log, and waits for any task.
pub(crate) async fn call_as_root(
    sim: Rc<Sim>,
    method: &str,
    path: &str,
    params: Vec<(String, String)>,
) -> Outcome<Value> {
    let entry = sim
        .world()
        .nodes
        .keys()
        .find(|node| sim.world().is_online(node))
        .cloned()
        .unwrap_or_default();
    let mut incoming = Incoming {
        path: path.to_owned(),
        params,
        ..Incoming::default()
    };
    incoming.head.method = method.to_owned();
    let passage = Passage {
        sim: Rc::clone(&sim),
        entry,
        incoming,
        picks: Vec::new(),
        number: None,
    };
    let (route, context) = passage.route(&sim, Caller::root())?;
    if !sim.world().is_online(&context.node) {
        return die(format!("node '{}' is down", context.node));
    }
    let body = handle(route, context).await?.into_body();
    let data = serde_json::from_str::<Value>(&body).unwrap_or_default()["data"].take();
    let task = data.as_str().and_then(|upid| sim.tasks.borrow().find(upid));
    if let Some(task) = task {
        task.finished().await.or_else(die)?;
    }
    Ok(data)
}

/// A routed request whose parameters are still unchecked.
struct Routed {
    context: Context,
    given: Vec<(String, String)>,
}

impl std::ops::Deref for Routed {
    type Target = Context;

    fn deref(&self) -> &Context {
        &self.context
    }
}

impl Passage {
    async fn suffer(self, effect: Option<Effect>) -> Option<Response> {
        let sim = Rc::clone(&self.sim);
        let timed_out = Some(Response::bare(596, "Connection timed out"));
        let after_running = match effect {
            Some(Effect::NotConnected) => return Some(Response::bare(595, "Connection refused")),
            Some(Effect::TimedOutUnsent) => return timed_out,
            Some(Effect::DroppedUnsent) => return None,
            Some(Effect::Error(text)) => {
                return Some(Response::failure(&Failure::died(text), sim.version));
            }
            Some(Effect::StaleConnection) if self.incoming.head.method != "POST" => {
                return Some(Response::bare(599, "Too many redirections"));
            }
            Some(Effect::TimedOutLate(seconds)) => {
                sim.in_background(Box::pin(async move {
                    self.sim.sleep(seconds).await;
                    self.run().await;
                }));
                return timed_out;
            }
            Some(Effect::Slow(seconds)) => {
                let response = self.run().await;
                sim.sleep(seconds).await;
                return Some(response);
            }
            Some(Effect::StaleConnection) => Some(Response::bare(599, "Invalid server response")),
            Some(Effect::TimedOut) => timed_out,
            Some(Effect::BodyLost) => Some(Response::bare(597, "Connection reset by peer")),
            Some(Effect::Dropped) => None,
            _ => return Some(self.run().await),
        };
        self.run().await;
        after_running
    }

    async fn run(self) -> Response {
        let sim = Rc::clone(&self.sim);
        let (head, path) = (&self.incoming.head, &self.incoming.path);
        let keep_alive = head.keep_alive;
        let open = path.starts_with("/access/")
            && sim
                .routes
                .find(&head.method, path)
                .is_some_and(|(route, _)| matches!(route.permission, Permission::World));
        let login = if open {
            Ok(Caller::default())
        } else {
            auth::authenticate(&sim, &self.incoming)
        };
        let response = match login {
            Ok(caller) => self.forward(caller).await,
            Err(reason) => Response::bare(401, &reason),
        };
        if response.status == 401 {
            sim.sleep(sim.durations.unauthorized).await;
        }
        Response {
            keep_alive: response.keep_alive && keep_alive,
            ..response
        }
    }

    /// Makes the inner hop. Its time limit ends the wait, not the handler.
    async fn forward(self, caller: Caller) -> Response {
        let (sim, entry) = (Rc::clone(&self.sim), self.entry.clone());
        let (sender, receiver) = tokio::sync::oneshot::channel();
        sim.in_background(Box::pin(async move {
            let sim = Rc::clone(&self.sim);
            let response = match self.route(&sim, caller) {
                Ok((route, routed)) => run_on_node(&entry, route, routed).await,
                Err(failure) => Response::failure(&failure, sim.version),
            };
            let _ = sender.send(response);
        }));
        match tokio::time::timeout(sim.scaled(30.0).max(SHORTEST_HOP_LIMIT), receiver).await {
            Ok(Ok(response)) => response,
            Ok(Err(_)) => Response::bare(500, "the simulator's handler crashed"),
            Err(_) => Response::bare(596, "Connection timed out"),
        }
    }

    /// Finds the endpoint and the node that runs it, and checks the endpoint's permission.
    fn route(self, sim: &Sim, caller: Caller) -> Outcome<(&Route, Routed)> {
        let Incoming {
            head,
            path,
            params: mut given,
            upload,
        } = self.incoming;
        let Some((route, in_path)) = sim.routes.find(&head.method, &path) else {
            return Err(Failure::new(
                501,
                format!("Method '{} {path}' not implemented", head.method),
            ));
        };
        sim.journal
            .borrow_mut()
            .amend(self.number, |request| request.route = Some(route.path));
        for (key, value) in in_path {
            match given.iter().find(|(name, _)| *name == key) {
                Some((_, other)) if *other != value => {
                    return reject(
                        &key,
                        "duplicate parameter (already defined in URI) with conflicting values!",
                    );
                }
                Some(_) => {}
                None => given.push((key, value)),
            }
        }
        let params = given.iter().cloned().collect();
        let (node, picks, number) = (self.entry, self.picks, self.number);
        let kind = if route.path.contains("/lxc") {
            crate::GuestKind::Lxc
        } else {
            crate::GuestKind::Qemu
        };
        let mut context = Context {
            sim: self.sim,
            caller,
            node,
            kind,
            params,
            upload,
            picks,
            number,
        };
        check_permission(&route.permission, &context)?;
        if route.proxied && context.text("node") != "localhost" {
            context.node = context.text("node").to_owned();
            check_node(sim, &context.node)?;
        }
        Ok((route, Routed { context, given }))
    }
}

fn check_permission(permission: &Permission, context: &Context) -> Outcome {
    match permission {
        Permission::World | Permission::User => Ok(()),
        Permission::Custom(check) => check(context),
        Permission::AnyOf(template, privileges) => {
            let filled = template
                .split(['{', '}'])
                .enumerate()
                .map(|(n, part)| if n % 2 == 1 { context.text(part) } else { part });
            context.require(&filled.collect::<String>(), privileges)
        }
    }
}

fn check_node(sim: &Sim, node: &str) -> Outcome {
    formats::node(node)
        .or_else(|problem| reject("node", format!("invalid format - {problem}\n")))?;
    if sim.daemons.contains_key(node) {
        return Ok(());
    }
    die(format!(
        "hostname lookup '{node}' failed - failed to get address info for: {node}: Temporary failure in name resolution"
    ))
}

async fn run_on_node(entry: &str, route: &Route, routed: Routed) -> Response {
    let sim = Rc::clone(&routed.sim);
    let Some(daemon) = sim
        .daemons
        .get(&routed.node)
        .filter(|daemon| *daemon.up.borrow())
    else {
        return Response::bare(595, "No route to host");
    };
    // A GET for another node goes over a connection that stays open, so its reply has no `close` to pass on
    // (pve-http-server: AnyEvent.pm, `proxy_request`).
    let relayed = route.protected || (routed.node != entry && route.method != "GET");
    let work = async {
        let _worker = if route.protected {
            daemon.workers.acquire().await.ok()
        } else {
            None
        };
        sim.sleep(sim.durations.request).await;
        handle(route, routed).await
    };
    tokio::select! {
        biased;
        () = daemon.gone() => Response::bare(596, "Connection reset by peer"),
        outcome = work => match outcome {
            Ok(data) => Response { relayed, ..Response::success(data.into_body()) },
            Err(failure) => Response::failure(&failure, sim.version),
        },
    }
}

async fn handle(route: &Route, Routed { mut context, given }: Routed) -> Outcome<Data> {
    context.params = schema::validate(&route.params, &given, context.sim.version)?;
    context
        .sim
        .journal
        .borrow_mut()
        .amend(context.number, |request| request.ran = true);
    (route.handler)(Rc::new(context)).await
}
