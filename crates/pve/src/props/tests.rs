use serde_json::json;

use super::Props;

fn props(key: &str, text: &str) -> Props {
    Props::parse(key, text).unwrap()
}

#[test]
fn spellings_of_one_meaning_are_equal() {
    for (key, one, other) in [
        (
            "net0",
            "virtio=BC:24:11:AA:00:01,bridge=vmbr0",
            "bridge=vmbr0,macaddr=bc:24:11:aa:00:01,model=virtio",
        ),
        (
            "net0",
            "virtio,firewall=1,rate=10.0",
            "virtio, firewall=yes, rate=10,",
        ),
        (
            "scsi0",
            "ceph:vm-1-disk-0,size=1T",
            "size=1024G,volume=ceph:vm-1-disk-0",
        ),
        ("memory", "2048", "current=2048"),
        ("agent", "1", "enabled=true"),
        ("hostpci0", "0000:01:00,mdev=", "host=0000:01:00"),
    ] {
        assert!(
            props(key, one).same_meaning(&props(key, other)),
            "{one} and {other}"
        );
    }
}

#[test]
fn different_meanings_are_not() {
    for (key, one, other) in [
        ("net0", "virtio,bridge=vmbr0", "virtio,bridge=vmbr0,tag=5"),
        ("boot", "order=scsi0;net0", "order=net0;scsi0"),
        ("scsi0", "a:b,serial=on", "a:b,serial=1"),
    ] {
        assert!(
            !props(key, one).same_meaning(&props(key, other)),
            "{one} and {other}"
        );
    }
}

#[test]
fn a_merge_keeps_what_was_not_named() {
    for (key, present, wanted, merged) in [
        (
            "net0",
            "e1000=BC:24:11:00:00:01,tag=5",
            "virtio,bridge=b",
            "virtio=BC:24:11:00:00:01,tag=5,bridge=b",
        ),
        (
            "net0",
            "name=eth0,hwaddr=BC:24:11:00:00:01",
            "ip=dhcp",
            "name=eth0,hwaddr=BC:24:11:00:00:01,ip=dhcp",
        ),
        (
            "hostpci0",
            "01:00,pcie=1",
            "mapping=gpu",
            "pcie=1,mapping=gpu",
        ),
        ("boot", "cdn", "order=scsi0", "order=scsi0"),
    ] {
        let mut value = props(key, present);
        value.merge(&props(key, wanted));
        assert_eq!(value.to_string(), merged);
    }
}

#[test]
fn a_map_cannot_set_a_sub_key_that_it_does_not_name() {
    let read = |value| Props::from_json("boot", &value).map(|props| props.to_string());
    assert_eq!(
        read(json!({"order": ["scsi0", "net0"], "x": null})).unwrap(),
        "order=scsi0;net0"
    );
    for bad in [
        json!({"order": "a,b=c"}),
        json!({"order": "a\nb: c"}),
        json!({"a=b,c": "d"}),
        json!("a=1,a=2"),
    ] {
        assert!(read(bad.clone()).is_err(), "{bad}");
    }
}

#[test]
fn whatever_parses_prints_to_the_same_meaning() {
    let pieces = [
        "virtio", "model", "macaddr", "file", "volume", "size", "=", "=", ",", ",", " ", "1G",
        "on", "é", "\n",
    ];
    let mut random = fastrand::Rng::with_seed(2);
    let mut parsed = 0;
    for _ in 0..20_000 {
        let key = random
            .choice(["net0", "scsi0", "ipconfig0", "agent"])
            .unwrap();
        let text: String = (0..random.usize(0..9))
            .map(|_| random.choice(pieces).unwrap())
            .collect();
        let Ok(value) = Props::parse(key, &text) else {
            continue;
        };
        parsed += 1;
        assert!(
            props(key, &value.to_string()).same_meaning(&value),
            "{key}: {text:?}"
        );
    }
    assert!(parsed > 5000);
}
