//! Records the queries of one tick, so that a correction can ask them again.
//!
//! Only the closures are kept, not their answers. A closure is pure, so its answer would have
//! changed exactly if it gives different results for the old and the new input. The closures of one
//! call site share a vector, and the vectors are reused, so recording stops allocating once they
//! have grown.

use std::{
    any::Any,
    panic::{AssertUnwindSafe, Location, catch_unwind},
};

use hushnet_base::PlayerId;

use crate::tick_view::Read;

/// The place in the game's source where a query was made.
pub(crate) type Site = &'static Location<'static>;

/// A vector of the closures from one call site, with the closure type erased.
trait Closures<I>: Any + Send {
    fn answers_differ(&self, row: usize, a: &I, b: &I) -> bool;
    fn count(&self) -> usize;
    fn reset(&mut self);
}

impl<I, F: Fn(&I) -> R + Send + 'static, R: Eq> Closures<I> for Vec<F> {
    fn answers_differ(&self, row: usize, a: &I, b: &I) -> bool {
        self[row](a) != self[row](b)
    }

    fn count(&self) -> usize {
        self.len()
    }

    fn reset(&mut self) {
        self.clear();
    }
}

/// One recorded query. Its closure is at index `row` of the vector in `QueryLog::columns[column]`.
struct Query {
    player: PlayerId,
    column: u32,
    row: u32,
}

/// Everything that one tick asked about values of type `I`, and its other reads.
pub(crate) struct QueryLog<I> {
    /// One vector of closures for each call site and closure type.
    columns: Vec<(Site, Box<dyn Closures<I>>)>,
    /// The first of the vectors that were appended. The next tick brings its own, so they are not kept.
    appended_from: Option<usize>,
    queries: Vec<Query>,
    /// Whether `queries` is sorted by player. Sorting is deferred until a correction needs it.
    is_sorted: bool,
    /// The reads of anything other than an input.
    reads: Vec<(Read, Site)>,
}

impl<I> Default for QueryLog<I> {
    fn default() -> Self {
        Self {
            columns: Vec::new(),
            appended_from: None,
            queries: Vec::new(),
            is_sorted: false,
            reads: Vec::new(),
        }
    }
}

impl<I: 'static> QueryLog<I> {
    pub fn clear(&mut self) {
        self.columns.truncate(self.appended_from.take().unwrap_or(usize::MAX));
        self.columns.iter_mut().for_each(|(_, closures)| closures.reset());
        self.queries.clear();
        self.is_sorted = false;
        self.reads.clear();
    }

    pub fn record_query<F, R>(&mut self, site: Site, player: PlayerId, closure: F)
    where
        F: Fn(&I) -> R + Send + 'static,
        R: Eq,
    {
        for (column, (at, closures)) in (0..).zip(&mut self.columns) {
            if std::ptr::eq(*at, site)
                && let Some(rows) = (closures.as_mut() as &mut dyn Any).downcast_mut::<Vec<F>>()
            {
                self.queries.push(Query { player, column, row: rows.len() as u32 });
                rows.push(closure);
                return;
            }
        }
        self.queries.push(Query { player, column: self.columns.len() as u32, row: 0 });
        self.columns.push((site, Box::new(vec![closure])));
    }

    /// Adds everything that another log of the same tick has recorded.
    pub fn append(&mut self, other: Self) {
        let first = self.columns.len() as u32;
        self.appended_from.get_or_insert(self.columns.len());
        let moved = |query: Query| Query { column: first + query.column, ..query };
        self.queries.extend(other.queries.into_iter().map(moved));
        self.columns.extend(other.columns);
        self.reads.extend(other.reads);
    }

    pub fn record_read(&mut self, site: Site, read: Read) {
        self.reads.push((read, site));
    }

    pub fn reads(&self) -> &[(Read, Site)] {
        &self.reads
    }

    /// The number of queries made at each call site.
    pub fn sites(&self) -> impl Iterator<Item = (Site, usize)> {
        self.columns.iter().map(|(site, closures)| (*site, closures.count()))
    }

    /// Finds the call site of a query about `player` that answers differently for `a` and `b`.
    pub fn find_changed_answer(&mut self, player: PlayerId, a: &I, b: &I) -> Option<Site> {
        self.ask_again(player, a, b).find_map(|(site, differs)| differs.then_some(site))
    }

    /// The site of each query about `player`, and whether it answers differently on `a` and `b`.
    pub fn ask_again(
        &mut self,
        player: PlayerId,
        a: &I,
        b: &I,
    ) -> impl Iterator<Item = (Site, bool)> {
        if !self.is_sorted {
            self.queries.sort_unstable_by_key(|query| query.player);
            self.is_sorted = true;
        }
        let (first, columns) =
            (self.queries.partition_point(|query| query.player < player), &self.columns);
        let of_player =
            self.queries[first..].iter().take_while(move |query| query.player == player);
        of_player.map(move |query| {
            let (site, closures) = &columns[query.column as usize];
            // The closure might never be given one of these inputs in a real run, so a panic here
            // only counts as a changed answer. If the panic is real, it happens again when the tick
            // is resimulated.
            let ask = AssertUnwindSafe(|| closures.answers_differ(query.row as usize, a, b));
            (*site, catch_unwind(ask).unwrap_or(true))
        })
    }
}
