//! What only HDFS does: it shows files that are still open, and syncs only when it is asked to.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use hdfs_native::{ClientBuilder, WriteOptions};

use super::target::{NAMENODE, Target};
use super::{SERVERS, block_on, proxy, succeeds};
use crate::support::{self, Scratch};

#[test]
#[ignore = "needs tests/services/run"]
fn a_file_that_is_still_open_gives_no_cut_row() {
    let _servers = SERVERS.read();
    // Its writer stops in the first block, or just after the end of one.
    for (rows, is_synced) in [(3, true), (160_000, false)] {
        let (scratch, input) = (Scratch::new(), Target::hdfs());
        input.write("closed.csv", "n\n1\n");
        let text = format!("n\n{}", "123456\n".repeat(rows));
        let (written, rest) = text.split_at(text.len() - 3);
        let client = block_on(async { ClientBuilder::new().with_url(NAMENODE).build().unwrap() });
        let path = format!("{}/open.csv", input.url.strip_prefix(NAMENODE).unwrap());
        let mut writer =
            block_on(Box::pin(client.create(&path, WriteOptions::default().block_size(1 << 20))))
                .unwrap();
        block_on(Box::pin(writer.write_bytes(written.to_owned().into()))).unwrap();
        if is_synced {
            block_on(Box::pin(writer.hsync())).unwrap();
        }
        let run = ["run", &input.url, "-o", "out"];
        succeeds(&scratch, &run);
        let so_far = support::rows(&scratch.path("out"));
        assert!(so_far[0] == "1" && so_far[1..].iter().all(|row| row == "123456"));

        block_on(Box::pin(writer.write_bytes(rest.to_owned().into()))).unwrap();
        block_on(Box::pin(writer.close())).unwrap();
        succeeds(&scratch, &run);
        let all = support::rows(&scratch.path("out"));
        assert!(all.len() == rows + 1 && all[1..].iter().all(|row| row == "123456"));
    }
}

/// A client tells the NameNode of each sync that the DataNodes have made.
#[test]
#[ignore = "needs tests/services/run"]
fn every_file_with_content_is_synced() {
    let _servers = SERVERS.read();
    let (scratch, output) = (Scratch::new(), Target::hdfs());
    let calls = Arc::new(["addBlock", "fsync"].map(|method| (method, AtomicUsize::new(0))));
    let counted = calls.clone();
    let proxy = proxy::tcp("127.0.0.1:18020", move |request| {
        for (method, count) in &*counted {
            count.fetch_add(request.matches(method).count(), Ordering::SeqCst);
        }
        true
    });
    scratch.write("a.csv", "n\n1\n");
    succeeds(
        &scratch,
        &["run", "a.csv", "-o", &output.url.replace(NAMENODE, &format!("hdfs://{proxy}"))],
    );
    let [blocks, syncs] = calls.each_ref().map(|(_, count)| count.load(Ordering::SeqCst));
    assert!(blocks > 0 && syncs >= blocks, "{syncs} syncs for {blocks} blocks");
}
