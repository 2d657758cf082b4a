//! An `INSERT OVERWRITE` that reads the table which it replaces.
//!
//! It must read and delete the same files, or a part that another job publishes meanwhile is lost or
//! doubled. But DataFusion plans the scans before it tells the table of the `INSERT`, and they may
//! belong to another declaration of the same output. So each scan is remembered while its plan
//! lives, and the `INSERT` plans those of its own output again, over the files that it will delete.

use std::sync::{Arc, Weak};

use datafusion::catalog::Session;
use datafusion::common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion::physical_plan::ExecutionPlan;
use parking_lot::Mutex;

use super::layout;
use super::scan::ScanRequest;
use super::write::Insert;
use crate::{Error, Result};

type SharedPlan = Arc<dyn ExecutionPlan>;
type WeakPlan = Weak<dyn ExecutionPlan>;

/// A node of our own would say the same, but would keep DataFusion from pushing filters into scans.
static SCANS: Mutex<Vec<(WeakPlan, Arc<ScanRequest>)>> = Mutex::new(Vec::new());

pub(super) fn remember(plan: SharedPlan, scan: ScanRequest) -> SharedPlan {
    let mut scans = SCANS.lock();
    scans.retain(|(plan, _)| plan.strong_count() > 0);
    scans.push((Arc::downgrade(&plan), Arc::new(scan)));
    plan
}

fn scan_of(plan: &SharedPlan) -> Option<Arc<ScanRequest>> {
    let plan = Arc::downgrade(plan);
    SCANS.lock().iter().find(|(known, _)| known.ptr_eq(&plan)).map(|(_, scan)| scan.clone())
}

/// Makes `input` read, and the `INSERT` delete, one snapshot of the output, if `input` reads that at all.
pub(super) async fn pin_to_snapshot(
    state: &dyn Session,
    input: SharedPlan,
    Insert { sink, schema, .. }: &mut Insert,
) -> Result<SharedPlan> {
    let mut own = Vec::new();
    input.apply(|plan| {
        let scan = scan_of(plan).filter(|scan| scan.sink.is_same_output(sink));
        own.extend(scan.map(|scan| (plan.clone(), scan)));
        Ok(TreeNodeRecursion::Continue)
    })?;
    if own.is_empty() {
        return Ok(input);
    }
    let (snapshot, mut replacements) = (sink.take_snapshot().await?, Vec::new());
    // A declaration that is older than a column would drop that column's values without a word.
    if let Some(stored) = sink.table().await?.filter(|_| !sink.options().accept_change)
        && let Some(name) = layout::omitted(stored.columns.fields(), schema.fields())
    {
        let problem = format!(
            "{} has a column {name:?} that this table does not declare, and the overwrite would drop it",
            sink.store()
        );
        return Err(Error::conflict(problem).with_help(
            "declare the table again, with no column list; or, to drop the column, with OPTIONS (accept_change 'true')",
        ));
    }
    for (plan, scan) in own {
        replacements.push((plan, scan.plan(state, Some(&snapshot)).await?));
    }
    let replaced = input.transform_down(|plan| {
        Ok(match replacements.iter().find(|(old, _)| Arc::ptr_eq(old, &plan)) {
            Some((_, new)) => Transformed::new(new.clone(), true, TreeNodeRecursion::Jump),
            None => Transformed::no(plan),
        })
    });
    Ok(replaced?.data)
}
