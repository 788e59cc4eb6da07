//! The lists, tuples and dicts that a template makes. Unlike variables' values they can be changed.

use std::cell::{Cell, RefCell};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use indexmap::IndexMap;
use minijinja::Value;
use minijinja::value::{Enumerator, Object, ObjectRepr, ValueKind};

use super::{describe, loose_items, loose_pairs};
use crate::template::error::{Res, defined, fail};
use crate::template::{lazy, work};

pub struct List {
    items: Mutex<Vec<Value>>,
    pub is_tuple: bool,
    /// Names for the items, as a named tuple has.
    pub fields: &'static [&'static str],
}

pub struct Dict {
    entries: Mutex<IndexMap<Value, Value>>,
    pub is_namespace: bool,
}

pub fn list(items: Vec<Value>) -> Value {
    Value::from_object(List {
        items: items.into(),
        is_tuple: false,
        fields: &[],
    })
}

pub fn tuple(items: Vec<Value>) -> Value {
    Value::from_object(List {
        items: items.into(),
        is_tuple: true,
        fields: &[],
    })
}

/// One result of `groupby`.
pub fn group(name: Value, members: Vec<Value>) -> Value {
    Value::from_object(List {
        items: vec![name, list(members)].into(),
        is_tuple: true,
        fields: &["grouper", "list"],
    })
}

pub fn dict(pairs: Vec<(Value, Value)>) -> Res {
    Ok(Value::from_object(Dict {
        entries: keyed(pairs)?.into(),
        is_namespace: false,
    }))
}

pub fn namespace(pairs: Vec<(Value, Value)>) -> Res {
    Ok(Value::from_object(Dict {
        entries: keyed(pairs)?.into(),
        is_namespace: true,
    }))
}

fn keyed(pairs: Vec<(Value, Value)>) -> Res<IndexMap<Value, Value>> {
    work::charge(2 * pairs.len())?;
    pairs
        .into_iter()
        .map(|(key, value)| check_key(&key).map(|()| (key, value)))
        .collect()
}

/// Hashing a container would recurse inside minijinja, where nothing limits it.
pub fn check_key(key: &Value) -> Res<()> {
    match defined(key)?.as_object() {
        None => work::charge_bytes(key.as_bytes().map_or(0, <[u8]>::len)),
        Some(_) => fail(format!("{} cannot be a dict's key", describe(key))),
    }
}

pub fn is_list(value: &Value) -> bool {
    matches!(value.kind(), ValueKind::Seq | ValueKind::Iterable)
}

pub fn is_map(value: &Value) -> bool {
    value.kind() == ValueKind::Map
}

pub fn is_tuple(value: &Value) -> bool {
    value
        .downcast_object_ref::<List>()
        .is_some_and(|list| list.is_tuple)
}

/// Whether it is a plain list or map that nothing can change, and so may be shared between hosts.
pub fn is_frozen(value: &Value) -> bool {
    value.downcast_object_ref::<Vec<Value>>().is_some()
        || value
            .downcast_object_ref::<IndexMap<Value, Value>>()
            .is_some()
}

pub fn is_data(value: &Value) -> bool {
    !is_map(value)
        || is_frozen(value)
        || lazy::is_lazy(value)
        || value.downcast_object_ref::<Dict>().is_some()
}

pub fn deep_copy(value: &Value) -> Res {
    work::charge(1)?;
    if is_list(value) && !is_tuple(value) {
        Ok(list(
            loose_items(value)?
                .iter()
                .map(deep_copy)
                .collect::<Res<_>>()?,
        ))
    } else if is_map(value) && !lazy::is_lazy(value) {
        dict(
            loose_pairs(value)?
                .into_iter()
                .map(|(key, value)| Ok((key, deep_copy(&value)?)))
                .collect::<Res<_>>()?,
        )
    } else {
        Ok(value.clone())
    }
}

impl List {
    pub fn lock(&self) -> MutexGuard<'_, Vec<Value>> {
        self.items.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Dict {
    pub fn lock(&self) -> MutexGuard<'_, IndexMap<Value, Value>> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Object for List {
    fn repr(self: &Arc<Self>) -> ObjectRepr {
        ObjectRepr::Seq
    }

    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.lock().get(key.as_usize()?).cloned()
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Seq(self.lock().len())
    }

    fn render(self: &Arc<Self>, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("[...]")
    }
}

impl Object for Dict {
    fn get_value(self: &Arc<Self>, key: &Value) -> Option<Value> {
        self.lock().get(key).cloned()
    }

    fn enumerate(self: &Arc<Self>) -> Enumerator {
        Enumerator::Values(self.lock().keys().cloned().collect())
    }

    fn enumerator_len(self: &Arc<Self>) -> Option<usize> {
        Some(self.lock().len())
    }

    fn render(self: &Arc<Self>, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("{...}")
    }
}

// These may contain themselves, so they never print their contents.
impl std::fmt::Debug for List {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("List")
    }
}

impl std::fmt::Debug for Dict {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Dict")
    }
}

impl Drop for List {
    fn drop(&mut self) {
        release(&mut std::mem::take(&mut *self.lock()).into_iter());
    }
}

impl Drop for Dict {
    fn drop(&mut self) {
        release(&mut std::mem::take(&mut *self.lock()).into_values());
    }
}

/// Drops containers in a loop, as a template can nest them deeper than the stack could unwind.
fn release(values: &mut dyn Iterator<Item = Value>) {
    thread_local! {
        static WAITING: RefCell<Vec<Value>> = const { RefCell::new(Vec::new()) };
        static DRAINING: Cell<bool> = const { Cell::new(false) };
    }
    let containers = values.filter(|value| value.as_object().is_some());
    if WAITING
        .try_with(|waiting| waiting.borrow_mut().extend(containers))
        .is_err()
        || DRAINING.replace(true)
    {
        return;
    }
    while let Some(value) = WAITING.with_borrow_mut(Vec::pop) {
        drop(value);
    }
    DRAINING.set(false);
}
