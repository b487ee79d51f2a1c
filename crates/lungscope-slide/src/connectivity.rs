//! Neighbours and connected components in a grid, with 8-connectivity. Cells are numbered row by row.

/// A cell and its neighbours, of which there are eight away from the grid's edge.
pub(crate) fn neighbourhood(cell: usize, [columns, rows]: [usize; 2]) -> impl Iterator<Item = usize> {
    let near = |index: usize, count: usize| index.saturating_sub(1)..count.min(index + 2);
    near(cell / columns, rows)
        .flat_map(move |row| near(cell % columns, columns).map(move |column| row * columns + column))
}

/// Calls `visit` with the cells of each connected component of the true cells in `members`.
pub(crate) fn for_each_component(members: Vec<bool>, size: [usize; 2], mut visit: impl FnMut(&[usize])) {
    let mut unvisited = members;
    let mut component = Vec::new();
    for start in 0..unvisited.len() {
        if !unvisited[start] {
            continue;
        }
        unvisited[start] = false;
        component.clear();
        component.push(start);
        let mut next = 0;
        while let Some(&cell) = component.get(next) {
            for neighbour in neighbourhood(cell, size) {
                if unvisited[neighbour] {
                    unvisited[neighbour] = false;
                    component.push(neighbour);
                }
            }
            next += 1;
        }
        visit(&component);
    }
}
