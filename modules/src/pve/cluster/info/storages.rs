//! `storage_info`

use pvbook_cluster::objects::{field, items};
use pvbook_cluster::status::VolumeRows;
use pvbook_converge::{
    AtArgument, Json, Module, Observer, Plan, Pve, Report, Result, Spec, UNKNOWN,
};
use pvbook_pve::{NodeName, flag};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{chosen_nodes, set};
use crate::pve::cluster::storage::STORAGE;

pub static SPEC: Spec = Spec::pve::<StorageInfo>("storage_info")
    .read_only()
    .returns(&[(
        "storages",
        "One for each storage on each node, with `storage`, `node`, `type`, `content` (a list), `shared`, `active`, \
         `total`, `used` and `avail` in bytes, `definition`, and `volumes` if asked for.",
    )])
    .example("\n- storage_info: { name: local, node: pve1, content: iso, volumes: true }\n  register: found\n");

/// Lists storages with their free space, and what they hold.
#[derive(Deserialize, JsonSchema)]
struct StorageInfo {
    /// Only this storage.
    #[schemars(extend("x-aliases" = ["storage"]))]
    name: Option<String>,
    /// Only on this node. By default on all that are online.
    node: Option<String>,
    /// Only storages, and volumes, of this content type.
    content: Option<String>,
    /// List the volumes of each active storage.
    #[serde(default)]
    volumes: bool,
}

impl StorageInfo {
    fn holds_content(&self, row: &Json) -> bool {
        let held = items(row, "content");
        self.content
            .as_ref()
            .is_none_or(|wanted| held.contains(wanted))
    }

    /// The result for one storage on one node, from the node's row for it.
    async fn entry(&self, pve: &Pve<'_>, node: &NodeName, mut row: Json) -> Result<Json> {
        let id = field(&row, "storage");
        let mut content = items(&row, "content");
        content.sort();
        set(&mut row, "node", node.as_str());
        set(&mut row, "content", content);
        for key in ["shared", "active", "enabled"] {
            let is_set = flag(&row[key]);
            set(&mut row, key, is_set);
        }
        let is_active = flag(&row["active"]);
        // A storage that an earlier task would define or change has not been measured. An inactive one never is.
        if row.get("total").is_none() {
            let figure: Json = if is_active { UNKNOWN.into() } else { 0.into() };
            for key in ["total", "used", "avail"] {
                set(&mut row, key, figure.clone());
            }
            if is_active {
                set(&mut row, "used_fraction", UNKNOWN);
            }
        }
        let mut definition = STORAGE.find(pve, &id).await?.unwrap_or_default();
        if !pve.storage_digest_is_known() {
            set(&mut definition, "digest", UNKNOWN);
        }
        set(&mut row, "definition", definition);
        if self.volumes && is_active {
            let listing = VolumeRows {
                node,
                storage: &id,
                content: self.content.as_deref(),
            };
            let mut volumes = pve.read(listing).await?;
            volumes.sort_by_key(|volume| field(volume, "volid"));
            set(&mut row, "volumes", volumes);
        }
        Ok(row)
    }
}

impl Module for StorageInfo {
    type Observed = Vec<Json>;

    async fn observe(&self, observer: &Observer) -> Result<Vec<Json>> {
        let pve = observer.pve()?;
        if let Some(name) = &self.name {
            STORAGE.must_exist(&pve, name).await.at("name")?;
        }
        let mut storages = Vec::new();
        for node in chosen_nodes(&pve, self.node.as_ref()).await? {
            for row in pve.storage_status(&node, self.name.as_deref()).await? {
                if self.holds_content(&row) {
                    storages.push(self.entry(&pve, &node, row).await?);
                }
            }
        }
        storages.sort_by_key(|entry| (field(entry, "storage"), field(entry, "node")));
        Ok(storages)
    }

    fn plan(&self, storages: Vec<Json>) -> Result<Plan> {
        Ok(Report::new().with("storages", storages).into())
    }
}
