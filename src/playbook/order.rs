//! `id`, `after` and `needs`. The scheduler finds cycles; here the names are checked.

use super::walk::{Fields, Walk};
use super::{Item, Label, Need, Order};
use crate::source::Diagnostic;
use crate::yaml::Node;

pub(super) const ORDER_KEYWORDS: [&str; 3] = ["id", "after", "needs"];

impl Walk<'_> {
    pub(super) fn order(&mut self, fields: &Fields, top_level: bool) -> Order {
        if !top_level {
            for (name, value) in fields
                .0
                .iter()
                .filter(|(name, _)| ORDER_KEYWORDS.contains(name))
            {
                self.error(
                    Diagnostic::new(format!(
                        "`{name}` works only at the top level of a play's tasks"
                    ))
                    .at(value.span())
                    .help("put it on the enclosing block, import, include or role"),
                );
            }
            return Order::default();
        }
        let after = fields.get("after").map(Node::one_or_many);
        Order {
            id: fields.get("id").and_then(|id| self.label(id)),
            after: after.map(|ids| ids.iter().filter_map(|id| self.label(id)).collect()),
            needs: fields
                .list("needs")
                .iter()
                .filter_map(|need| self.need(need))
                .collect(),
        }
    }

    fn label(&mut self, node: &Node) -> Option<Label> {
        let name = node.text().ok_or_else(|| node.mismatch("an id", "a name"));
        let name = self.ok(name)?;
        if !node.is_literal() {
            self.error(Diagnostic::new("an id cannot be a template").at(node.span()));
            return None;
        }
        Some(Label {
            name: name.into(),
            span: node.span().clone(),
        })
    }

    fn need(&mut self, node: &Node) -> Option<Need> {
        let Some(map) = node.as_map() else {
            return Some(Need {
                task: self.label(node)?,
                hosts: None,
            });
        };
        let mut sound = true;
        for (name, key, _) in map
            .named()
            .filter(|(name, ..)| !matches!(*name, "task" | "hosts"))
        {
            let error = Diagnostic::new(format!("`needs` takes `task` and `hosts`, not `{name}`"));
            self.error(error.at(key.span()).suggest(name, ["task", "hosts"]));
            sound = false;
        }
        let task = map
            .get("task")
            .ok_or_else(|| Diagnostic::new("`needs` must name a `task`").at(node.span()));
        let task = if sound { self.ok(task)? } else { task.ok()? };
        Some(Need {
            task: self.label(task)?,
            hosts: map.get("hosts").filter(|hosts| !hosts.is_null()).cloned(),
        })
    }

    /// Every id is used once, and every one that is waited for exists.
    pub(super) fn check_ids(&mut self, items: &[&Item]) {
        let mut ids = indexmap::IndexMap::new();
        for id in items.iter().filter_map(|item| item.order().id.as_ref()) {
            if let Some(first) = ids.insert(&*id.name, &id.span) {
                let error =
                    Diagnostic::new(format!("the id `{}` is used twice in this play", id.name));
                self.error(error.at(&id.span).cause(format!("it is also at {first}")));
            }
        }
        for order in items.iter().map(|item| item.order()) {
            let waited_for = order
                .after
                .iter()
                .flatten()
                .chain(order.needs.iter().map(|need| &need.task));
            for label in waited_for.filter(|label| !ids.contains_key(&*label.name)) {
                self.error(
                    Diagnostic::new(format!("no task in this play has the id `{}`", label.name))
                        .at(&label.span)
                        .help("give the task to wait for an `id`")
                        .suggest(&label.name, ids.keys()),
                );
            }
        }
    }
}
