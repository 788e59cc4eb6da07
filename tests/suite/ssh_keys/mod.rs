//! Getting into a guest, and keeping others out: its address, its host key and its authorized keys.

mod container_login;
mod host_keys;
mod revoked;
mod waiting;

/// The start of a cluster file whose login has the privileges of a rollout and these for the guest agent.
fn login_with(agent_privileges: &str) -> String {
    format!(
        "login: ci@pve!t\nusers: {{ci@pve: {{tokens: {{t: {{privsep: false}}}}}}}}\n\
         roles: {{Rollout: [VM.Audit, VM.PowerMgmt, VM.Config.Cloudinit, VM.Config.Options, VM.Snapshot, \
         Datastore.Audit, Sys.Audit, {agent_privileges}]}}\nacl: [{{path: /, to: ci@pve, role: Rollout}}]\n"
    )
}
