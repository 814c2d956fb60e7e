//! The queries that one tick asked.
//!
//! Only the closures are kept, not their answers: a closure is pure, so "would the answer have
//! changed?" is the same as "does it answer differently on these two inputs?". Closures of one
//! call site share a vector, and vectors are reused, so recording allocates nothing once warm.

use std::{
    any::Any,
    panic::{AssertUnwindSafe, Location, catch_unwind},
};

use hushnet_base::PlayerId;

use crate::tick_view::Read;

/// Where in the game's source a question was asked.
pub(crate) type Site = &'static Location<'static>;

trait Closures<I>: Any + Send {
    fn tells_apart(&self, row: usize, a: &I, b: &I) -> bool;
    fn count(&self) -> usize;
    fn reset(&mut self);
}

impl<I, F: Fn(&I) -> R + Send + 'static, R: Eq> Closures<I> for Vec<F> {
    fn tells_apart(&self, row: usize, a: &I, b: &I) -> bool {
        self[row](a) != self[row](b)
    }

    fn count(&self) -> usize {
        self.len()
    }

    fn reset(&mut self) {
        self.clear();
    }
}

struct Query {
    player: PlayerId,
    column: u32,
    row: u32,
}

pub(crate) struct QueryLog<I> {
    columns: Vec<(Site, Box<dyn Closures<I>>)>,
    queries: Vec<Query>,
    /// Whether `queries` is sorted by player. That is put off until a correction needs it.
    indexed: bool,
    reads: Vec<(Read, Site)>,
}

impl<I: 'static> QueryLog<I> {
    pub fn new() -> Self {
        Self { columns: Vec::new(), queries: Vec::new(), indexed: false, reads: Vec::new() }
    }

    pub fn clear(&mut self) {
        self.columns.iter_mut().for_each(|(_, closures)| closures.reset());
        self.queries.clear();
        self.indexed = false;
        self.reads.clear();
    }

    pub fn query<F, R>(&mut self, site: Site, player: PlayerId, closure: F)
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

    pub fn read(&mut self, site: Site, read: Read) {
        self.reads.push((read, site));
    }

    pub fn reads(&self) -> &[(Read, Site)] {
        &self.reads
    }

    /// How often each site has asked.
    pub fn sites(&self) -> impl Iterator<Item = (Site, usize)> {
        self.columns.iter().map(|(site, closures)| (*site, closures.count()))
    }

    /// The site of a query about `player` that answers differently on `a` and `b`.
    pub fn tells_apart(&mut self, player: PlayerId, a: &I, b: &I) -> Option<Site> {
        self.ask_again(player, a, b).find_map(|(site, differs)| differs.then_some(site))
    }

    /// The site of each query about `player`, and whether it answers differently on `a` and `b`.
    pub fn ask_again(
        &mut self,
        player: PlayerId,
        a: &I,
        b: &I,
    ) -> impl Iterator<Item = (Site, bool)> {
        if !self.indexed {
            self.queries.sort_unstable_by_key(|query| query.player);
            self.indexed = true;
        }
        let (first, columns) =
            (self.queries.partition_point(|query| query.player < player), &self.columns);
        let theirs = self.queries[first..].iter().take_while(move |query| query.player == player);
        theirs.map(move |query| {
            let (site, closures) = &columns[query.column as usize];
            // One of the inputs may be one that this closure never meets in a real run. A panic
            // on it only says that the answers differ; a real one recurs when the tick is run.
            let ask = AssertUnwindSafe(|| closures.tells_apart(query.row as usize, a, b));
            (*site, catch_unwind(ask).unwrap_or(true))
        })
    }
}
