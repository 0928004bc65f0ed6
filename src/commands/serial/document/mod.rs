//! `FOR` and `DATE`: serials that are stored one by one, and the document names that they belong to.

pub mod assignment;
pub mod assignment_index;
pub mod assignment_store;
pub mod issuer;
pub mod proposal_queue;
pub mod proposals;
pub mod scan;
