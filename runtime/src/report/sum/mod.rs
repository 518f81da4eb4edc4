//! Adds rows and call trees up, the same in any order.

pub(crate) mod labels;
pub(crate) mod row;
pub(crate) mod times;
pub(crate) mod tree;
