//! Lists that are indexed by a number which starts from 0, such as a row or a device.

/// The item at `index`, which is made if the list is too short.
pub(super) fn grown_to<T: Default>(list: &mut Vec<T>, index: usize) -> &mut T {
    if list.len() <= index {
        list.resize_with(index + 1, T::default);
    }
    &mut list[index]
}
