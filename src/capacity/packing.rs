//! The fewest nodes that hold a set of pods.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::{Add, Sub};

/// Up to this many pods, every packing is tried.
const FEW_PODS: usize = 14;

/// Millicores, bytes and pods.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Room(pub [i64; 3]);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Item {
    pub size: Room,
    /// Items with the same number go on different nodes.
    pub apart: Option<usize>,
}

/// A pool's nodes, largest first. Any further node is like the first.
#[derive(Clone, Copy)]
pub struct Sizes<'a> {
    pub largest: Room,
    pub nodes: &'a [Room],
}

/// Nodes with pods on them.
#[derive(Clone, Default)]
pub struct Layout {
    pub sizes: Vec<Room>,
    pub free: Vec<Room>,
    /// By node: its items, by their index.
    pub items: Vec<Vec<usize>>,
}

impl Add for Room {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self([0, 1, 2].map(|index| self.0[index] + other.0[index]))
    }
}

impl Sub for Room {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self([0, 1, 2].map(|index| self.0[index] - other.0[index]))
    }
}

impl Room {
    pub fn holds(self, other: Self) -> bool {
        (0..3).all(|index| self.0[index] >= other.0[index])
    }

    /// Of each kind, the share of `whole` that this is.
    pub fn shares(self, whole: Self) -> [f64; 3] {
        [0, 1, 2].map(|index| self.0[index] as f64 / whole.0[index].max(1) as f64)
    }

    fn largest_share(self, whole: Self) -> f64 {
        self.shares(whole).into_iter().fold(0.0, f64::max)
    }
}

impl Sizes<'_> {
    fn get(self, index: usize) -> Room {
        self.nodes.get(index).copied().unwrap_or(self.largest)
    }
}

impl Layout {
    fn empty(sizes: Sizes, count: usize) -> Self {
        let sizes = Vec::from_iter((0..count).map(|index| sizes.get(index)));
        Self {
            free: sizes.clone(),
            sizes,
            items: vec![Vec::new(); count],
        }
    }

    pub fn add_node(&mut self, size: Room) {
        self.sizes.push(size);
        self.free.push(size);
        self.items.push(Vec::new());
    }

    pub fn takes(&self, node: usize, item: &Item, all: &[Item]) -> bool {
        self.free[node].holds(item.size)
            && (item.apart.is_none()
                || self.items[node]
                    .iter()
                    .all(|other| all[*other].apart != item.apart))
    }

    pub fn put(&mut self, node: usize, index: usize, all: &[Item]) {
        self.free[node] = self.free[node] - all[index].size;
        self.items[node].push(index);
    }

    /// Takes off the item that was put there last.
    pub fn take_back(&mut self, node: usize, all: &[Item]) {
        let index = self.items[node].pop().expect("one was put there");
        self.free[node] = self.free[node] + all[index].size;
    }

    /// In millionths, to order by.
    pub fn load(&self, node: usize) -> u64 {
        (1e6 * (self.sizes[node] - self.free[node]).largest_share(self.sizes[node])) as u64
    }
}

fn largest_first(items: &[Item], node: Room) -> Vec<usize> {
    let mut order = Vec::from_iter(0..items.len());
    order.sort_by_cached_key(|index| {
        (
            Reverse((1e9 * items[*index].size.largest_share(node)) as u64),
            items[*index].size,
            items[*index].apart,
        )
    });
    order
}

/// Each item on the first node that takes it.
fn first_fit(items: &[Item], order: &[usize], sizes: Sizes) -> Layout {
    let (mut layout, mut node, mut previous) = (Layout::default(), 0, None);
    for &index in order {
        // The nodes that refused an item refuse its twin.
        if previous.replace(items[index]) != Some(items[index]) {
            node = 0;
        }
        loop {
            if node == layout.sizes.len() {
                layout.add_node(sizes.get(node));
            }
            if layout.takes(node, &items[index], items) {
                break layout.put(node, index, items);
            }
            node += 1;
        }
    }
    layout
}

/// Each item on the emptiest node that takes it, as the scheduler does.
pub fn spread(items: &[Item], sizes: Sizes, count: usize) -> Option<Layout> {
    let mut layout = Layout::empty(sizes, count);
    let mut emptiest = BinaryHeap::from_iter((0..count).map(|node| Reverse((0, node))));
    let (mut refused, mut previous) = (Vec::new(), None);
    for index in largest_first(items, sizes.largest) {
        if previous.replace(items[index]) != Some(items[index]) {
            emptiest.extend(refused.drain(..));
        }
        let node = loop {
            let entry @ Reverse((_, node)) = emptiest.pop()?;
            if layout.takes(node, &items[index], items) {
                break node;
            }
            refused.push(entry);
        };
        layout.put(node, index, items);
        emptiest.push(Reverse((layout.load(node), node)));
    }
    Some(layout)
}

fn search(layout: &mut Layout, items: &[Item], order: &[usize]) -> bool {
    let Some((&index, rest)) = order.split_first() else {
        return true;
    };
    for node in 0..layout.sizes.len() {
        let is_like_an_earlier_one = |other: usize| {
            layout.items[other].is_empty() && layout.sizes[other] == layout.sizes[node]
        };
        if !(layout.items[node].is_empty() && (0..node).any(is_like_an_earlier_one))
            && layout.takes(node, &items[index], items)
        {
            layout.put(node, index, items);
            if search(layout, items, rest) {
                return true;
            }
            layout.take_back(node, items);
        }
    }
    false
}

/// The nodes that the sum of each kind needs, and the most items that must be apart.
pub fn lower_bounds(items: &[Item], sizes: Sizes) -> [usize; 4] {
    let total = items
        .iter()
        .fold(Room::default(), |sum, item| sum + item.size);
    let for_kind = |kind: usize| {
        let (mut left, mut count) = (total.0[kind], 0);
        while left > 0 {
            (left, count) = (left - sizes.get(count).0[kind].max(0), count + 1);
        }
        count
    };
    let mut groups = Vec::from_iter(items.iter().filter_map(|item| item.apart));
    groups.sort_unstable();
    let apart = groups
        .chunk_by(|a, b| a == b)
        .map(<[_]>::len)
        .max()
        .unwrap_or(0);
    [for_kind(0), for_kind(1), for_kind(2), apart]
}

/// Every item must fit the largest node.
pub fn pack(items: &[Item], sizes: Sizes) -> Layout {
    let order = largest_first(items, sizes.largest);
    let mut best = first_fit(items, &order, sizes);
    let mut least = lower_bounds(items, sizes).into_iter().max().unwrap_or(0);
    while least < best.sizes.len() {
        let count = least.midpoint(best.sizes.len());
        let exactly = || {
            let mut layout = Layout::empty(sizes, count);
            (items.len() <= FEW_PODS && search(&mut layout, items, &order)).then_some(layout)
        };
        match spread(items, sizes, count).or_else(exactly) {
            Some(layout) => best = layout,
            None => least = count + 1,
        }
    }
    best
}
