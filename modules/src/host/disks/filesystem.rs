use pvbook_converge::{Diff, Error, Impact, Module, Observer, Plan, Result, Spec};
use pvbook_remote::quote;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::device::{self, Device};
use crate::arguments::{Presence, refuse_arguments, unless_empty, word_of};
use crate::host::admin::{Answer, PlannedSteps, check_name, option, query, script, words};

pub(super) static SPEC: Spec = Spec::host::<Filesystem>("filesystem")
    .collections(super::COLLECTIONS)
    .example("- filesystem:\n    dev: /dev/sdb\n    fstype: ext4\n    resizefs: true\n");

/// Leaves where `$d` is mounted in `$m`.
const FIND_MOUNT: &str = "m=$(findmnt -nfo TARGET -S \"$d\")\n";

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Bcachefs,
    Btrfs,
    Ext2,
    Ext3,
    Ext4,
    F2fs,
    Lvm,
    Ocfs2,
    Reiserfs,
    Swap,
    Vfat,
    Xfs,
}

/// How a file system grows. Each command finds the device in `$d` and its mount point in `$m`.
struct Growth {
    /// Prints the size in bytes.
    size: &'static str,
    command: &'static str,
    /// How much of a device may stay unused though the file system cannot grow into it.
    slack: u64,
}

impl Kind {
    fn signature(self) -> String {
        match self {
            Self::Lvm => "LVM2_member".to_owned(),
            other => word_of(&other),
        }
    }

    /// The command that makes one without asking.
    fn make(self) -> String {
        let force = match self {
            Self::Lvm => return "pvcreate -f".to_owned(),
            Self::Swap => return "mkswap -f".to_owned(),
            Self::Ext2 | Self::Ext3 | Self::Ext4 => " -F",
            Self::Btrfs | Self::F2fs | Self::Xfs => " -f",
            Self::Bcachefs => " --force",
            Self::Ocfs2 => " -Fx",
            Self::Reiserfs => " -q",
            Self::Vfat => "",
        };
        format!("mkfs.{}{force}", word_of(&self))
    }

    /// The command that the UUID and the device follow.
    fn set_uuid(self) -> Option<&'static str> {
        match self {
            Self::Ext2 | Self::Ext3 | Self::Ext4 => Some("tune2fs -U"),
            Self::Xfs => Some("xfs_admin -U"),
            _ => None,
        }
    }

    fn growth(self) -> Option<Growth> {
        let (size, command, slack) = match self {
            Self::Ext2 | Self::Ext3 | Self::Ext4 => (
                "tune2fs -l \"$d\" | awk '/^Block count:/ { n = $3 } /^Block size:/ { printf \"%.0f\", n * $3 }'",
                "resize2fs \"$d\"",
                4 << 10,
            ),
            Self::Xfs => (
                "xfs_info \"${m:-$d}\" | tr =, '  ' | awk '$1 == \"data\" { printf \"%.0f\", $3 * $5 }'",
                "xfs_growfs \"${m:?xfs grows only while it is mounted}\"",
                256 << 10,
            ),
            Self::Btrfs => (
                "btrfs filesystem usage -b \"${m:?btrfs grows only while it is mounted}\" | awk '/Device size:/ { print $3 }'",
                "btrfs filesystem resize max \"$m\"",
                4 << 10,
            ),
            Self::Lvm => (
                "pvs --noheadings --nosuffix --units b -o pv_size,pe_start,vg_extent_size \"$d\" | awk '{ printf \"%.0f\", $1 + $2 + $3 }'",
                "pvresize \"$d\"",
                1,
            ),
            _ => return None,
        };
        Some(Growth {
            size,
            command,
            slack,
        })
    }
}

/// Makes, grows or wipes a file system.
#[derive(Deserialize, JsonSchema)]
struct Filesystem {
    /// The block device, or an image file.
    #[schemars(extend("x-aliases" = ["device"]))]
    dev: String,
    /// The file system. `lvm` makes a physical volume.
    #[schemars(extend("x-aliases" = ["type"]))]
    fstype: Option<Kind>,
    /// `absent` wipes the signature of whatever file system is there.
    #[serde(default)]
    state: Presence,
    /// More arguments for mkfs.
    #[serde(default)]
    opts: String,
    /// Make it on every run, and over any other file system or partition table.
    #[serde(default)]
    force: bool,
    /// Grow it to fill the device: ext, LVM, or a mounted XFS or Btrfs.
    #[serde(default)]
    resizefs: bool,
    /// Its UUID, for ext and XFS.
    #[serde(default, deserialize_with = "unless_empty")]
    uuid: Option<String>,
}

/// A command's label and text, and what it changes.
type Work = (&'static str, String, Diff);

impl Filesystem {
    fn growth(&self) -> Option<Growth> {
        self.fstype?.growth().filter(|_| self.resizefs)
    }

    fn uuid_command(&self, kind: Kind) -> Option<String> {
        Some(format!(
            "{} \"$d\"",
            kind.set_uuid()?.to_owned() + &option("", Some(self.uuid.as_ref()?))
        ))
    }

    fn making(&self, kind: Kind, device: &Device) -> Result<Work> {
        let mut diff = Diff::value(&self.dev, device.content(), Some(kind.signature()));
        if let Some(content) = device.content() {
            if !self.force {
                return Err(device.in_use(&content).help("`force: true` writes over it"));
            }
            diff = diff.impact(Impact::Destroys);
        }
        let mut command = format!(
            "{}{} \"$d\"",
            kind.make(),
            words(self.opts.split_whitespace())
        );
        if let Some(set_uuid) = self.uuid_command(kind) {
            command += &format!(" && {set_uuid}");
        }
        Ok(("make", command, diff))
    }

    /// For a file system of the right kind.
    fn adjustment(&self, kind: Kind, device: &Device, answer: &Answer) -> Result<Option<Work>> {
        if let Some(growth) = self.growth() {
            let [used, whole] =
                ["used", "whole"].map(|field| answer.get(field).trim().parse::<u64>());
            let (Ok(used), Ok(whole)) = (used, whole) else {
                let problem = format!(
                    "cannot tell the size of {}: {}",
                    self.dev,
                    answer.get("used")
                );
                return Err(answer.missing(problem));
            };
            let diff = Diff::value(
                format!("{} bytes", self.dev),
                Some(used.to_string()),
                Some(whole.to_string()),
            );
            return Ok((whole.saturating_sub(used) >= growth.slack)
                .then(|| ("grow", growth.command.to_owned(), diff)));
        }
        let has_uuid = self.uuid.as_ref().map(|uuid| uuid.to_lowercase()) == device.uuid;
        let diff = Diff::value(
            format!("{} uuid", self.dev),
            device.uuid.clone(),
            self.uuid.clone(),
        );
        let command = self.uuid_command(kind).filter(|_| !has_uuid);
        Ok(command.map(|command| ("set the UUID of", command, diff)))
    }

    fn work(&self, answer: &Answer) -> Result<Option<Work>> {
        let Some(kind) = self.fstype.filter(|_| self.state.wanted()) else {
            let Some(signature) =
                Device::find(answer, &self.dev).and_then(|device| device.signature)
            else {
                return Ok(None);
            };
            let diff = Diff::value(&self.dev, Some(signature), None).impact(Impact::Destroys);
            return Ok(Some(("wipe", "wipefs --all \"$d\"".to_owned(), diff)));
        };
        let device = Device::read(answer, &self.dev)?;
        let is_kept = !self.force || self.resizefs || self.uuid.is_some();
        if device.signature == Some(kind.signature()) && is_kept {
            return self.adjustment(kind, &device, answer);
        }
        self.making(kind, &device).map(Some)
    }
}

impl Module for Filesystem {
    type Observed = Answer;

    fn check(&self) -> Result<()> {
        check_name("dev", &self.dev)?;
        if let Some(kind) = self.fstype.filter(|_| self.state.wanted()) {
            for (argument, is_lacking) in [
                ("resizefs", self.resizefs && kind.growth().is_none()),
                ("uuid", self.uuid.is_some() && kind.set_uuid().is_none()),
            ] {
                if is_lacking {
                    let problem = format!("`{argument}` is not supported for {}", word_of(&kind));
                    return Err(Error::unsupported(problem).at(argument));
                }
            }
        }
        refuse_arguments([
            (
                self.state.wanted() && self.fstype.is_none(),
                "fstype",
                "`fstype` is needed",
            ),
            (
                self.resizefs && self.uuid.is_some(),
                "uuid",
                "`resizefs` does not go with `uuid`",
            ),
        ])
    }

    async fn observe(&self, observer: &Observer) -> Result<Answer> {
        let mut text = device::probe(&self.dev);
        if let Some(Growth { size, .. }) = self.growth() {
            text += &format!(
                "{FIND_MOUNT}pv_field used; ({size}) 2>&1\n\
                 pv_field whole; if [ -b \"$d\" ]; then blockdev --getsize64 \"$d\"; else stat -c %s \"$d\"; fi"
            );
        }
        query(observer, &text).await
    }

    fn plan(&self, answer: Answer) -> Result<Plan> {
        let mut steps = PlannedSteps::default();
        if let Some((verb, command, diff)) = self.work(&answer)? {
            let command = script(&format!("d={}; {FIND_MOUNT}{command}", quote(&self.dev)));
            let label = format!("{verb} the file system on {}", self.dev);
            steps.add(answer.step("disks", label, command), [diff]);
        }
        let report = steps.summary();
        Ok(steps.plan(report))
    }
}
