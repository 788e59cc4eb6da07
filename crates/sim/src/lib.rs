//! A simulated Proxmox VE cluster behind a real HTTPS server.
