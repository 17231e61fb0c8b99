//! Merging through the library, which unlike the command takes subsets.

use std::path::Path;

use reelstore::ops::{MergeOptions, merge};
use reelstore::{Array, FieldSpec, Result, Role, Store, Value, Writer, WriterOptions};

/// A store without keys, of a label and a number for each sample.
fn write(path: &Path, samples: &[(&str, Array)]) -> Result<Store> {
    let mut writer = Writer::create(path, WriterOptions::default())?;
    let label = writer.add_field(FieldSpec::category("label", Vec::new()))?;
    let number = writer.add_field(FieldSpec::new("number", samples[0].1.dtype(), Role::Tensor, 0))?;
    for (name, value) in samples {
        writer.append_text(label, name)?;
        writer.append_array(number, value)?;
        writer.end_sample()?;
    }
    writer.finish()?;
    Store::open(path)
}

#[test]
fn subsets_merge_in_their_own_order_and_no_integer_is_rounded() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let [a, b, target] = ["a", "b", "merged"].map(|name| folder.path().join(name));
    let whole = [("cat", 1), ("owl", (1i64 << 53) + 1), ("dog", 3)].map(|(name, n)| (name, Array::scalar(n)));
    let (a, b) = (write(&a, &whole)?, write(&b, &[("ant", Array::scalar(0.5f64))])?);

    let refusal = merge(&[a.clone(), b.clone()], &target, &MergeOptions::default(), |_| {}).unwrap_err();
    assert!(refusal.to_string().contains("9007199254740993"), "{refusal}");
    assert!(!target.exists());

    merge(&[a.select([2, 0])?, b], &target, &MergeOptions::default(), |_| {})?;
    let merged = Store::open(&target)?;
    let (labels, numbers) = (merged.field("label")?, merged.field("number")?);
    assert_eq!(merged.len(), 3);
    for (index, (name, number)) in [("dog", 3.0), ("cat", 1.0), ("ant", 0.5)].into_iter().enumerate() {
        assert_eq!((labels.category(index)?, numbers.get(index)?), (Some(name), Value::Float(number)));
    }
    Ok(())
}
