//! Addresses from a range, and static addresses that another guest has.

mod duplicates;
mod faults;
mod ranges;

use crate::fleet::lab::Lab;

const RANGE: &str = "192.0.2.100-192.0.2.199/24";

/// A task that clones each host's VM, with an address from [`RANGE`].
fn clone_in_range() -> String {
    format!("- vm_clone: {{template: debian-12, ipconfig0: {{ip: {RANGE}, gw: 192.0.2.1}}}}")
}

/// A VM for a cluster file. `nic` is appended to its NIC on `vmbr0`, and `more` is the rest of its entry.
fn vm(vmid: u32, name: &str, host_number: u8, nic: &str, more: &str) -> String {
    format!(
        "{{vmid: {vmid}, name: {name}, config: {{scsi0: 'ceph:4', ide2: 'ceph:cloudinit', ostype: l26, \
         net0: 'virtio,bridge=vmbr0{nic}', ipconfig0: 'ip=192.0.2.{host_number}/24'}}, {more}}}"
    )
}

fn with_guests(guests: &[String]) -> String {
    format!("guests: [{}]\n", guests.join(", "))
}

/// The last number of each guest's first IPv4 address.
#[track_caller]
fn host_numbers(lab: &Lab, vmids: impl IntoIterator<Item = u32>) -> Vec<u8> {
    let pattern = regex::Regex::new(r"\bip=192\.0\.2\.(\d+)/24").unwrap();
    let number = |vmid| {
        let settings = format!(
            "{} {}",
            lab.value(vmid, "ipconfig0"),
            lab.value(vmid, "net0")
        );
        let found = pattern.captures(&settings);
        found.unwrap_or_else(|| panic!("{vmid} has {settings}"))[1]
            .parse()
            .unwrap()
    };
    vmids.into_iter().map(number).collect()
}
