//! The main job: VMs from a template to an address, and changes to them.

mod real_cluster;
