//! Where a container's settings differ from a VM's. The rules are those of pve-container's
//! `check_ct_modify_config_perm` and `vmconfig_hotplug_pending`.

use pvbook_converge::{Error, Guest, GuestKind, Map, Result, Spec};
use pvbook_pve::props::Props;
use schemars::JsonSchema;
use serde::Deserialize;

use super::compare::Edit;
use super::drives::GIB;
use super::keys::Form;
use super::{Settings, Wanted};
use crate::pve::guest::drive::Drive;

const AT_ONCE: &[&str] = &[
    "cores",
    "cpulimit",
    "cpuunits",
    "description",
    "hookscript",
    "memory",
    "net",
    "onboot",
    "protection",
    "startup",
    "swap",
    "tags",
];

/// [`Settings`] that are read with a container's keys.
#[derive(Debug, Clone)]
pub(crate) struct CtSettings(pub Settings);

impl CtSettings {
    /// The size that PVE gives a root volume.
    pub const DEFAULT_ROOT_GIB: u32 = 4;

    /// The settings, with each volume that has only a size put on `storage`.
    pub fn on_storage(&self, storage: Option<&str>) -> Result<Settings> {
        let mut settings = self.0.clone();
        for (slot, (key, wanted)) in &mut settings.values {
            let (Form::Drive, Wanted::Props(props), Some(storage)) = (key.form, wanted, storage)
            else {
                continue;
            };
            let mount = Drive::new(slot, props.clone());
            if let Some(size) = mount.size().filter(|_| mount.volume().is_empty()) {
                props.remove("size");
                props.set(
                    "volume",
                    &format!("{storage}:{}", size.bytes() as f64 / GIB),
                )?;
            }
        }
        Ok(settings)
    }

    /// As [`CtSettings::on_storage`], for a new container: a root volume with no size gets PVE's default.
    pub fn for_creation(&self, storage: Option<&str>) -> Result<Settings> {
        let mut settings = self.on_storage(storage)?;
        let mut root = Props::parse("rootfs", &settings.text("rootfs").unwrap_or_default())?;
        if root.get("volume").is_none() {
            let storage = storage.ok_or_else(|| {
                Error::invalid("a new container needs a storage for its root volume")
                    .help("give `storage`, or `rootfs: { storage: local-lvm, size: 8G }`")
                    .at("rootfs")
            })?;
            root.set("volume", &format!("{storage}:{}", Self::DEFAULT_ROOT_GIB))?;
            let given = Map::from_iter([("rootfs".to_owned(), root.to_string().into())]);
            settings
                .values
                .extend(Settings::parse_for(GuestKind::Container, given)?.values);
        }
        Ok(settings)
    }
}

impl<'de> Deserialize<'de> for CtSettings {
    fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let settings = Settings::parse_for(GuestKind::Container, Map::deserialize(from)?);
        settings.map(Self).map_err(Spec::reject)
    }
}

impl JsonSchema for CtSettings {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "ContainerSettings".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        super::schema(GuestKind::Container)
    }
}

/// The known parts of a family of property strings.
pub(super) fn parts(family: &str) -> &'static str {
    match family {
        "net" => {
            "bridge firewall gw gw6 host-managed hwaddr ip ip6 link_down mtu name rate tag trunks type"
        }
        "rootfs" | "mp" => {
            "acl backup idmap keepattrs mountoptions mp quota replicate ro shared size storage volume"
        }
        "features" => "force_rw_sys fuse keyctl mknod mount nesting",
        _ => "",
    }
}

/// Whether PVE applies the edit to a running container, rather than keeping it for the next start.
pub(super) fn hot_plugs(guest: &Guest, edit: &Edit) -> bool {
    let added = matches!(edit.key.name, "mp" | "dev") && guest.in_effect(&edit.name).is_none();
    // PVE's pattern for a NIC that it can unplug takes one digit only.
    let stays_plugged =
        edit.key.name == "net" && edit.new.is_none() && edit.name.len() > "net9".len();
    added || (AT_ONCE.contains(&edit.key.name) && !stays_plugged)
}

/// Why only root@pam may make this change to `features`, if that is so.
pub(super) fn restricted_features(privileged: bool, edit: &Edit) -> Option<Error> {
    if edit.key.name != "features" {
        return None;
    }
    let [old, new] = [edit.old_props(), edit.new_props()].map(|props| {
        let mut others = props.unwrap_or_else(|| Props::new("features"));
        others.remove("nesting");
        others
    });
    let what = if privileged {
        "the `features` of a privileged container"
    } else if old.same_meaning(&new) {
        return None;
    } else {
        "`features` other than `nesting`"
    };
    let problem = format!("only root@pam may change {what}; a token is never root");
    let help =
        "set them on a template to clone, or log in with `pve_user: root@pam` and `pve_password`";
    Some(Error::invalid(problem).help(help))
}
