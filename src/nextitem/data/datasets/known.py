"""The named datasets: their files, checksums, credit and terms."""

import hashlib
from pathlib import Path

import numpy as np

from nextitem.data.datasets import editions, hetrec
from nextitem.data.datasets.store import Dataset, Edition, File

_GCE_GNN = "CCIIPLab/GCE-GNN/212575302e42d64b8cf0b9ffe1b71b0db398d5be/datasets"
_QREC = "Coder-Yu/QRec/734bcdb59796020fa0f0825ef8ae85703c774967/dataset/lastfm-2k"
_SEFRAME = "twchen/SEFrame/4af89a1a37aa1accc29117537ceefadc232048d9/datasets/delicious"
_STAN = "yingtaoluo/Spatial-Temporal-Attention-Network-for-POI-Recommendation/8b82f2840e7f435a25398e1d42a835fc4129a4e2"
_UNVERIFIED = "not verified, so ask the publisher before any use but research"
_CHECK_INS = "41927e327e3b1ba1781512c4348beb86ff9c8b384ea4f674b5ed85cd3add5c87"


def _scl_editions(folder: str, *checksums: str) -> tuple[Edition, ...]:
    tables = map(File, ("train.csv.gz", "test.csv.gz"), checksums[:2], strict=True)
    pickles = (
        File(f"original/{name}", checksum, f"{_GCE_GNN}/{folder}/{name}")
        for name, checksum in zip(("all_train_seq.txt", "test.txt"), checksums[2:], strict=True)
    )
    return Edition(tuple(tables), editions.tabled_split), Edition(tuple(pickles), editions.pickled_split)


def _published(folder: str, checksums: dict[str, str]) -> tuple[File, ...]:
    return tuple(File(name, checksum, f"{folder}/{name}") for name, checksum in checksums.items())


def _digest_of_check_ins(path: Path) -> str:
    """Of the sorted rows, so that one checksum serves the array and its conversion to CSV."""
    rows = editions.check_in_rows(path)
    return hashlib.sha256(rows[np.lexsort(rows.T)].astype("<i8").tobytes()).hexdigest()


DATASETS = {
    dataset.name: dataset
    for dataset in (
        Dataset(
            "tmall",
            "Shop visits, as split for the SCL paper: 65,286 training and 1,027 test sessions, 40,727 items",
            "IJCAI-15 competition; split from GCE-GNN (Wang et al., 2020)",
            _UNVERIFIED,
            _scl_editions(
                "Tmall",
                "8acd17abecb3b3e50a53f0084b02b26e0aad22807cd31afe0304f28e200503da",
                "ae8f6b6f99bfb218f969edd95999c284034fa1bc60d1660ee90714b8ff44ff90",
                "40219a3222bc575e7061bd665c6dcaa4af3c37a8f8975868689ae0375b765d9c",
                "7813a743324943488c37efa35b511ec649dfcd7697f28f33dcb3d18420d3da5d",
            ),
        ),
        Dataset(
            "diginetica",
            "Shop visits, as split for the SCL paper: 186,670 training and 15,963 test sessions, 43,097 items",
            "CIKM Cup 2016; split from GCE-GNN (Wang et al., 2020)",
            _UNVERIFIED,
            _scl_editions(
                "diginetica",
                "0a2dc270ffbba8fd2f9db869626eddd5a1adcf3406e820dfef86ef89963b4070",
                "315c72de26983a8b73a291e9484b099f69b7eb2f47aaac638b25489f27b70693",
                "55694865221c682aaa9df6cd5a4ddccff5de902334df5605c5767ee464e11365",
                "b2b81f9cb22feb2174feeb3e678b9de5e41ff1653bf23cdaf9046e5404f002ff",
            ),
        ),
        Dataset(
            "nowplaying",
            "Music listening, as split for the SCL paper: 128,077 training and 14,479 test sessions, 60,416 items",
            "#nowplaying; split from GCE-GNN (Wang et al., 2020)",
            _UNVERIFIED,
            _scl_editions(
                "Nowplaying",
                "09d89c6798dce96acbb020ebdb054b7f87e2f7b8cfaf78b2dca9d4a08d293eb8",
                "68cc7f5fdde1b041929fa60c8f4b8d6685b839f7b4968d3c9c208f090609e59e",
                "963019b0853b49273f81ba591b30be600194f74f71f11e8fc4cf549591416052",
                "2c51533a05683877c7e696506a410f13216d93886466fd83c3153166829bfcb9",
            ),
        ),
        Dataset(
            "lastfm",
            "Tags given to artists, prepared as for the DTC paper: 1,101 users, 711 tags",
            "Last.fm and HetRec 2011 (Cantador, Brusilovsky and Kuflik), GroupLens",
            "non-commercial use only",
            (
                Edition(
                    _published(
                        _QREC,
                        {
                            "user_taggedartists.dat": "c4a9ffae9ab47a9f9b2f0678ab1f7e5c1db4ca818837d8cddd1f5699c5bbf048",  # noqa: E501
                            "tags.dat": "c815d7216101fd0ba9b9c59fa2a011998d2fd076e0064d281ec4153d95ae8095",
                        },
                    ),
                    hetrec.lastfm,
                ),
            ),
        ),
        Dataset(
            "delicious",
            "Tags given to bookmarks, as cut by SEFrame: 60,397 sessions, 1,313 users, 5,793 tags",
            "Delicious and HetRec 2011, GroupLens; cut from SEFrame",
            "non-commercial use only",
            (
                Edition(
                    (File("user_taggedbookmarks-timestamps.dat"),),
                    hetrec.delicious,
                    "delicious was prepared from the raw HetRec file, as for the DTC paper. It is not SEFrame's cut.",
                ),
                Edition(
                    _published(
                        _SEFRAME,
                        {
                            "train.txt": "2572fa1d81729841c223265ae5a35a1576b984b5c0b1952a178b64eaa5fde0f7",
                            "test.txt": "6e9495223cba0b7df7ce938ba8e359d32c9f52c2af56aee5eb69a063c83e756d",
                            "valid.txt": "9c715ebfa3743f2af2b7245629dcd16ecd68ccf6eb7182c8138fc8b3caef1341",
                        },
                    ),
                    editions.seframe_split,
                ),
            ),
        ),
        Dataset(
            "foursquare",
            "Check-ins in New York, cut into sessions at pauses of 6 hours: 1,083 users",
            "Yang et al. (2014); cut from STAN",
            _UNVERIFIED,
            (
                Edition((File("checkins.csv.gz", _CHECK_INS, None, _digest_of_check_ins),), editions.check_ins),
                Edition(
                    (File("NYC.npy", _CHECK_INS, f"{_STAN}/data/NYC.npy", _digest_of_check_ins),), editions.check_ins
                ),
            ),
        ),
    )
}
