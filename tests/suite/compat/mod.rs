//! community.proxmox tasks.
