//! Holds every request that the suite sends against Proxmox's published API schema. The simulator's
//! own checks cannot do that: it could be wrong in the same way as the client.

mod schema;
mod shared_data;

pub use schema::assert_requests_fit_schema;
