//! The attribute's tests of function shapes, in edition 2024.

#![cfg(test)]
#![deny(warnings)]

#[path = "../../suites/attribute/shapes/mod.rs"]
mod shapes;
