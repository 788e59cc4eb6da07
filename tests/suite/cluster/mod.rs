//! Objects of the cluster: pools, storages, users, firewall.
