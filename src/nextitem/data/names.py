"""The names that columns usually have."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache


def _ranks(*lines: str) -> dict[str, int]:
    return {name: rank for rank, line in enumerate(lines) for name in line.split()}


_ITEM_LISTS = "items itemids itemidlist itemlist itemseq itemsequence products productids skus sequence previtems"
_NOT_IDS = (
    "movie track song video article artist tag venue page pageid pagepath pageurlpath pagelocation url",
    "itemname productname itemdescription",
)
_ORDERS = (
    "invoiceno invoice invoiceid invoicenumber orderid orderno ordernumber basketid basket transactionid cartid "
    "receiptid playlistid"
)
# Where exports describe the browser and the campaign. Their `type` or `name` is not that of the event or the item.
_SURROUNDINGS = frozenset({"context", "device", "geo", "app_info", "traffic_source", "user_properties"})

# An earlier line beats a later one. Two columns on one line are a question for the user.
USUAL = {
    "item": _ranks(
        "itemid productid articleid contentid stockcode",
        "item product sku skuid itemsku productsku tisku asin aid iid pid itemcode productcode itemno itemnumber productno itemkey "
        "productkey itemidx variantid goodsid movieid trackid songid videoid bookid venueid poiid locationid listingid "
        "newsid postid gameid tagid artistid businessid clickarticleid isbn ean upc",
        _ITEM_LISTS,
        *_NOT_IDS,
    ),
    "session": _ranks(
        "sessionid usersession usersessionid sessionkey sessionuuid sessid gasessionid domainsessionid",
        "session visitid visit sid sessionno sessionnumber sessionidx",
        _ORDERS,
    ),
    "user": _ranks(
        "userid customerid",
        "user customer",
        "uid memberid membernumber accountid customerno customernumber userkey useridx username reviewerid shopperid",
    ),
    "visitor": _ranks(
        "visitorid visitor anonymousid userpseudoid domainuserid fullvisitorid",
        "clientid cookieid deviceid distinctid networkuserid",
    ),
    "time": _ranks(
        "timestamp ts datetime eventtime eventtimestamp eventts eventdatetime derivedtstamp",
        "time tstamp collectortstamp timestampms timestamputc utctimestamp utctime unixtime unixtimestamp epoch "
        "occurredat clicktimestamp invoicedate timeofday",
        "createdat originaltimestamp dvcecreatedtstamp",
        "date eventdate orderdate transactiondate tdat",
    ),
    "event": _ranks(
        "eventtype",
        "eventname",
        "event action actiontype behavior behaviour behaviortype behaviourtype interaction interactiontype",
        "type",
    ),
}
DATE = _ranks("date eventdate orderdate invoicedate transactiondate day")
TIME_OFFSET = _ranks("timeframe offset offsetms timeoffset msoffset utcoffset tzoffset timezoneoffset timezone tz")
ITEM_LIST = _ranks(_ITEM_LISTS)
NOT_AN_ID = _ranks(_ITEM_LISTS, *_NOT_IDS)
ORDER = _ranks(_ORDERS)
QUANTITY = _ranks("quantity qty itemquantity tiquantity")
ATTRIBUTES = {
    "title": _ranks(
        "title itemtitle producttitle movietitle booktitle itemname productname prodname trackname tiname",
        "name description itemdescription productdescription",
    ),
    "category": _ranks(
        "category itemcategory productcategory categoryname categorycode ticategory",
        "genre genres class department producttype categories categoryid",
    ),
    "brand": _ranks("brand itembrand productbrand brandname manufacturer"),
    "price": _ranks("price unitprice itemprice productprice tiprice"),
}


@lru_cache(4096)
def key(name: str) -> str:
    """`Item ID`, `itemId` and `item_id` share one key."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


def matches(columns: Iterable[str], usual: dict[str, int]) -> list[list[str]]:
    """The columns that have one of these names, in groups of equal merit, best first."""
    groups: dict[tuple[int, bool], list[str]] = {}
    for column in columns:
        # Exports nest their fields (`properties.product_id`, `item.id`), and people add units (`Time (UTC)`).
        path = re.sub(r"^(properties|context)_|\s*\(.*\)$", "", column).split(".")
        if path[0] in _SURROUNDINGS and "session" not in path[-1].lower():
            continue
        spellings = (key(column), key(path[-1]), key("".join(path[-2:])))
        if merits := [(usual[name], place > 0) for place, name in enumerate(spellings) if name in usual]:
            groups.setdefault(min(merits), []).append(column)
    return [groups[merit] for merit in sorted(groups)]


def roles_among(columns: Iterable[str]) -> set[str]:
    columns = list(columns)
    return {role for role, usual in USUAL.items() if matches(columns, usual)}


def spelled(name: str, columns: Iterable[str]) -> str | None:
    """The column that a user means by `name`, in any case or spelling, or by its number from 1."""
    columns = list(columns)
    if not name:
        return None
    if name in columns:
        return name
    if name.isdecimal() and 1 <= int(name) <= len(columns):
        return columns[int(name) - 1]
    found = matches(columns, {key(without_type(name)): 0})
    return found[0][0] if found and len(found[0]) == 1 else None


def without_type(name: str) -> str:
    """RecBole writes a type after each name."""
    return re.sub(r":(token|float)(_seq)?$", "", name)
