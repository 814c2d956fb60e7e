//! The level.

use hushnet::Fixed;

pub(crate) const WIDTH: i32 = 28;
/// The row of the ground.
pub(crate) const GROUND: i32 = 18;
/// Rows from one floor to the next.
pub(crate) const STOREY: i32 = 4;
/// The row of the floor that the pipes stand on.
pub(crate) const TOP: i32 = 6;

/// The floors, from row 2 down to the ground. `#` is a girder, and `?` is a prize block.
const FLOORS: [&[u8; WIDTH as usize]; 5] = [
    b"       ?            ?       ",
    b"###########      ###########",
    b"####    #####??#####    ####",
    b"########?#        #?########",
    b"############################",
];

/// A column and a row.
pub(crate) type Cell = (i32, i32);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Tile {
    Air,
    Girder,
    Prize,
}

pub(crate) fn tile((column, row): Cell) -> Tile {
    let floor = usize::try_from(row / STOREY).ok().filter(|_| row % STOREY == TOP % STOREY);
    match floor.and_then(|floor| FLOORS.get(floor)).map(|f| f[column.rem_euclid(WIDTH) as usize]) {
        Some(b'#') => Tile::Girder,
        Some(b'?') => Tile::Prize,
        _ => Tile::Air,
    }
}

pub(crate) fn is_solid(cell: Cell) -> bool {
    tile(cell) != Tile::Air
}

pub(crate) fn cell_at(x: Fixed, y: Fixed) -> Cell {
    (x.to_num::<i32>().rem_euclid(WIDTH), y.to_num())
}

/// The middle of a column.
pub(crate) fn middle(column: i32) -> Fixed {
    Fixed::from_num(column) + Fixed::ONE / 2
}

/// The shortest signed distance from one x to another, which may wrap around the edge.
pub(crate) fn offset(from: Fixed, to: Fixed) -> Fixed {
    let half = Fixed::from_num(WIDTH / 2);
    (to - from + half).rem_euclid(Fixed::from_num(WIDTH)) - half
}
