//! Keeping two overlapping runs from leaving two guests of one name, which PVE itself allows.
//!
//! A new guest is born with `claim=pending` in its marker. Once it exists, its run lists the cluster afresh, and
//! clears the field only if no other guest of pvbook's has the name. Of two guests, the run of the later one is sure
//! to see the earlier, so both cannot be confirmed. The one that gives way is first marked `claim=lost` and then
//! destroyed. Both marker writes carry the config's digest, so no guest is both confirmed and lost, and a rerun can
//! tell from the marker alone how far a killed run had come. [`Birth`] decides whether a duplicate may be destroyed.

use std::time::Duration;

use pvbook_cluster::guest::marker::ClaimState;
use pvbook_cluster::volume::is_stand_in;
use pvbook_converge::{
    Change, Diff, Effect, Error, ErrorKind, Guest, Impact, Plan, Pve, Report, Result, Step, Wait,
};
use pvbook_pve::Request;

use super::birth::{Birth, is_protected};
use super::{Role, description_write};
use crate::pve::guest::common::{Description, Marker, Search, is_being_created, locks};
use crate::pve::guest::drive::Drive;

/// The host variable that lets guests with different ids share a name.
const DUPLICATES_ALLOWED: &str = "pve_duplicate_names";
const GAVE_WAY: &str = "gave way to another run";

/// A [`ClaimState`], with what was recorded of the guest when it was made.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Claim {
    Pending(Birth),
    Lost(Birth),
    Shared,
}

impl Claim {
    /// The value of the marker's field.
    pub fn word(self) -> String {
        match self {
            Self::Pending(birth) => format!("{}:{birth}", ClaimState::Pending.word()),
            Self::Lost(birth) => format!("{}:{birth}", ClaimState::Lost.word()),
            Self::Shared => ClaimState::Shared.word().to_owned(),
        }
    }

    pub fn of(guest: &Guest) -> Result<Option<Self>> {
        let description = Description::of(guest)?;
        let Some((state, birth)) = description.claim() else {
            return Ok(None);
        };
        // A birth that cannot be read counts as long ago, which keeps the guest from being destroyed.
        let birth = Birth::parse(birth).unwrap_or_default();
        Ok(Some(match state {
            ClaimState::Pending => Self::Pending(birth),
            ClaimState::Lost => Self::Lost(birth),
            ClaimState::Shared => Self::Shared,
        }))
    }

    pub fn is_pending(guest: &Guest) -> Result<bool> {
        Ok(matches!(Self::of(guest)?, Some(Self::Pending(_))))
    }

    /// The claim that `new`, a guest as it is predicted, is made with. It refuses a name that pvbook has already
    /// given to another guest.
    pub async fn first(
        search: &Search<'_>,
        new: &Guest,
        pool: Option<&str>,
    ) -> Result<Option<Self>> {
        let mut namesakes = earlier_namesakes(search, new).await?;
        namesakes.retain(|other| competes(other).unwrap_or(true));
        Self::first_among(search, new, pool, &namesakes).await
    }

    /// As [`Claim::first`], where `namesakes` are the guests that `new` must not share a name with.
    pub async fn first_among(
        search: &Search<'_>,
        new: &Guest,
        pool: Option<&str>,
        namesakes: &[Guest],
    ) -> Result<Option<Self>> {
        let Search {
            observer,
            pve,
            selector,
            ..
        } = search;
        // A guest with no id of its own is found again by its name, and so can never share it.
        if selector.vmid.is_some() {
            if search.observer.is_set(DUPLICATES_ALLOWED)? {
                if may_mark(pve, new, pool).await? {
                    return Ok(Some(Self::Shared));
                }
                return Ok(None);
            }
            // community.proxmox's modules make a second guest of a name when they are given another id.
            let may_share = observer.is_delegated() && observer.pinned(GAVE_WAY).is_none();
            match namesakes.first() {
                Some(_) if may_share => return Ok(Some(Self::Shared)),
                Some(other) => return Err(name_taken(search, new, other)),
                None => {}
            }
        }
        Self::pending(search, new, pool).await
    }

    /// [`Claim::Pending`], if the guest can later be confirmed, and can be destroyed with nothing lost.
    async fn pending(search: &Search<'_>, new: &Guest, pool: Option<&str>) -> Result<Option<Self>> {
        let Search { observer, pve, .. } = search;
        let attaches_own_volume = Drive::all(new)?
            .iter()
            .any(|drive| drive.owner() == Some(new.vmid) && !is_new_volume(drive));
        // A forecast meets no other run.
        if observer.check_mode() || new.name().is_empty() || attaches_own_volume {
            return Ok(None);
        }
        if !may_mark(pve, new, pool).await? {
            return Ok(None);
        }
        pve.expect_name_check();
        Ok(Some(Self::Pending(Birth::of(observer, new)?)))
    }
}

/// The guests, templates aside, that already have the name of `new`. One that gets an automatic id has none.
pub(crate) async fn earlier_namesakes(search: &Search<'_>, new: &Guest) -> Result<Vec<Guest>> {
    if search.selector.vmid.is_none() || new.name().is_empty() {
        return Ok(Vec::new());
    }
    let mut namesakes = search.pve.namesakes(new, &[new.name()]).await?;
    namesakes.retain(|other| !other.is_template());
    Ok(namesakes)
}

/// Whether the login may write the description of `new`, which joins `pool`.
pub(crate) async fn may_mark(pve: &Pve<'_>, new: &Guest, pool: Option<&str>) -> Result<bool> {
    if pve.may(&new.acl(), "VM.Config.Options").await? {
        return Ok(true);
    }
    match pool {
        Some(pool) => pve.may(&format!("/pool/{pool}"), "VM.Config.Options").await,
        None => Ok(false),
    }
}

/// Outside a plan, the name of every disk that is yet to be made has a stand-in for its number.
fn is_new_volume(drive: &Drive) -> bool {
    drive.is_cloud_init() || is_stand_in(drive.volume())
}

fn name_taken(search: &Search<'_>, new: &Guest, other: &Guest) -> Error {
    // A setup error stops the play before its first write, which would keep a rerun from removing its duplicate.
    let kind = if search.observer.pinned(GAVE_WAY).is_some() {
        ErrorKind::Failed
    } else {
        ErrorKind::Setup
    };
    Error::new(
        kind,
        format!(
            "`{}` already exists as {} {} on {}, so no second one is kept as {}",
            other.name(),
            other.kind.noun(),
            other.vmid,
            other.node,
            new.vmid
        ),
    )
    .help(format!(
        "give the id {}, or choose another name; to have both, set `{DUPLICATES_ALLOWED}: true`",
        other.vmid
    ))
    .at("vmid")
}

/// Whether pvbook made or restored the guest as the only one of its name.
pub(crate) fn competes(guest: &Guest) -> Result<bool> {
    let marker = Description::of(guest)?.marker;
    let ours = marker.is_some_and(|marker| marker.made || marker.get(Marker::RESTORED).is_some());
    Ok(ours && Claim::of(guest)? != Some(Claim::Shared))
}

/// For a task that makes its guest: what has to happen before `guest` is the confirmed bearer of its name, and
/// in its host's fleet.
pub(crate) async fn settle(search: &Search<'_>, guest: &Guest) -> Result<Option<Plan>> {
    match resolve(search, guest).await? {
        Some(plan) => Ok(Some(plan)),
        None => confirm(guest),
    }
}

/// As [`settle`], for a task that clears a pending claim with a write of its own, fenced by `guest`'s digest.
pub(super) async fn resolve(search: &Search<'_>, guest: &Guest) -> Result<Option<Plan>> {
    let mut namesakes = match Claim::of(guest)? {
        Some(Claim::Pending(_) | Claim::Lost(_)) => {
            search.pve.namesakes_now(guest, &[guest.name()]).await?
        }
        // A search by name has seen any duplicate that a killed run left.
        None if search.selector.vmid.is_none() => {
            search.pve.known_namesakes(guest, &[guest.name()]).await?
        }
        _ => Vec::new(),
    };
    namesakes.retain(|other| !other.is_template());
    match resolve_among(search, guest, namesakes).await? {
        Some(plan) => Ok(Some(plan)),
        None => search.join_fleet(guest, Role::Maker).await,
    }
}

/// Removes `guest` if it has lost its name to one of `namesakes`, or else those that have lost theirs to it.
pub(crate) async fn resolve_among(
    search: &Search<'_>,
    guest: &Guest,
    namesakes: Vec<Guest>,
) -> Result<Option<Plan>> {
    let Search { observer, pve, .. } = search;
    let own = Claim::of(guest)?;
    let is_uncontested = namesakes.is_empty() && !matches!(own, Some(Claim::Lost(_)));
    if is_uncontested || !competes(guest)? {
        return Ok(None);
    }
    if own.is_some()
        && search.selector.vmid.is_some()
        && search.observer.is_set(DUPLICATES_ALLOWED)?
    {
        return mark(guest, Some(Claim::Shared)).map(Some);
    }
    let mut has_lost = false;
    let mut duplicate = None;
    for other in namesakes {
        // The run of a guest that is still being made has yet to look, and will then see this one.
        if !competes(&other)? || (own.is_some() && is_being_created(&other)) {
            continue;
        }
        match (own, Claim::of(&other)?) {
            (None, None) => {}
            (Some(_), None) | (Some(Claim::Lost(_)), Some(Claim::Pending(_))) => has_lost = true,
            (Some(_), Some(Claim::Pending(_))) if other.vmid < guest.vmid => has_lost = true,
            (_, Some(_)) => duplicate = Some(other),
        }
    }
    if let Some(Claim::Lost(birth)) = own {
        // The guest that it gave way to may have been destroyed or renamed since. It then claims the name anew.
        if !has_lost && pve.nodes().await?.iter().all(|node| node.online) {
            return mark(guest, Some(Claim::Pending(birth))).map(Some);
        }
        has_lost = true;
    }
    if has_lost {
        observer.pin(GAVE_WAY, || Ok(true.into()))?;
        return take_back(search, guest).await.map(Some);
    }
    let Some(duplicate) = duplicate else {
        return Ok(None);
    };
    if is_being_created(&duplicate) {
        return Ok(Some(locks::unfinished(pve, &duplicate).await?.into()));
    }
    // Its own run takes it back. Only if that does not happen was the run killed.
    let seen_at = observer.pin(&format!("saw {duplicate}"), || {
        Ok(observer.elapsed().as_secs_f64().into())
    })?;
    let waited = observer.elapsed().saturating_sub(Duration::from_secs_f64(
        seen_at.as_f64().unwrap_or_default(),
    ));
    if !observer.check_mode() && waited < pve.time_for_another_run() {
        let wait = Wait::new(format!("another run to take back {duplicate}")).on_task();
        return Ok(Some(wait.into()));
    }
    take_back(search, &duplicate).await.map(Some)
}

/// Clears a pending claim that has met no other.
pub(crate) fn confirm(guest: &Guest) -> Result<Option<Plan>> {
    if !Claim::is_pending(guest)? {
        return Ok(None);
    }
    mark(guest, None).map(Some)
}

fn mark(guest: &Guest, claim: Option<Claim>) -> Result<Plan> {
    let mut description = Description::of(guest)?;
    description.set(Marker::CLAIM, claim.map(Claim::word));
    let (mut request, mut after) = description_write(guest, &description)?;
    // A new guest has `protection` from its template or its task, and PVE would not destroy it. It gets that back
    // if it stays after all.
    if matches!(claim, Some(Claim::Lost(_))) && after.config.shift_remove("protection").is_some() {
        request = request.param("delete", "protection");
    } else if matches!(Claim::of(guest)?, Some(Claim::Lost(birth)) if birth.protected) {
        request = request.param("protection", 1);
        after.config.insert("protection".into(), "1".into());
    }
    let label = match claim {
        Some(Claim::Lost(_)) => format!("mark {guest} as a duplicate"),
        Some(Claim::Pending(_)) => format!("mark {guest} as claiming its name again"),
        Some(Claim::Shared) => format!("mark {guest} as sharing its name"),
        None => format!("mark {guest} as the only one of its name"),
    };
    let step = Step::api(label, request, Effect::update_guest(after))
        .on_guest(guest)
        .requires(guest.acl(), "VM.Config.Options")
        .bookkeeping();
    Ok(Change::new(Report::about(guest.subject()))
        .step(step)
        .into())
}

/// The next step in removing a guest whose claim was never confirmed.
async fn take_back(search: &Search<'_>, guest: &Guest) -> Result<Plan> {
    let pve = &search.pve;
    search.check_fleet(guest)?;
    locks::wait_until_idle(pve, guest).await?;
    let (birth, is_marked) = match Claim::of(guest)? {
        Some(Claim::Pending(birth)) => (birth, false),
        Some(Claim::Lost(birth)) => (birth, true),
        Some(Claim::Shared) | None => (Birth::default(), false),
    };
    // Marking it took its protection off.
    let sign = if is_marked && is_protected(guest) {
        Some("it has been protected".to_owned())
    } else {
        birth.sign_of_use(search, guest).await?
    };
    if let Some(sign) = sign {
        return Err(Error::failed(format!(
            "{guest} on {} is a duplicate from overlapping runs, but {sign}, so it is not removed",
            guest.node
        ))
        .help("rename or destroy it, or the other guest of that name, by its `vmid`"));
    }
    if !is_marked {
        return mark(guest, Some(Claim::Lost(birth)));
    }
    let label = format!("remove the duplicate {guest}");
    let request = Request::delete(guest.path(""));
    let step = Step::api(label, request, Effect::destroy_guest(guest))
        .on_guest(guest)
        .unfenced()
        .recovery()
        .requires(guest.acl(), "VM.Allocate");
    let diff = Diff::value(
        "duplicate",
        Some(format!("{guest} on {}, never started", guest.node)),
        None,
    );
    let report = Report::about(guest.subject()).warn(format!(
        "two runs made `{}` at once, so the duplicate {} goes",
        guest.name(),
        guest.vmid
    ));
    let mut change = Change::new(report)
        .step(step)
        .diff(diff.impact(Impact::Destroys));
    // PVE removes the grants on an id with its guest, also those that were there before it.
    for grant in pve.grants_on(&guest.acl()).await? {
        let key = format!("grant {} for {}", grant.role, grant.subject);
        change = change.diff(Diff::value(key, Some(guest.acl()), None).impact(Impact::Destroys));
    }
    Ok(change.into())
}
