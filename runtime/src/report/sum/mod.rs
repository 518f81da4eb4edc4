//! Adds rows and call trees up, the same in any order.

mod row;
mod times;
mod tree;

pub(crate) use row::RowSum;
pub(crate) use tree::{TreeSum, add_known};
