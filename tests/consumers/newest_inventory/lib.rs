//! What an annotated crate would see if gpu-timed allowed the newer releases of inventory.

pub struct Site;

inventory::collect!(Site);
inventory::submit!(Site);
