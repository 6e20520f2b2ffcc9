"""The names that columns usually have."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache


def _ranks(*lines: str) -> dict[str, int]:
    return {name: rank for rank, line in enumerate(lines) for name in line.split()}


_ITEM_LISTS = "items itemids itemidlist itemlist itemseq itemsequence products productids skus sequence previtems"
_NOT_IDS = (
    "movie track song video article artist tag venue book game pageid",
    "itemname productname itemdescription lineitemname trackname producttitle",
    "page pagepath pageurlpath",
    "pagelocation pageurl url",
)
_ORDERS = (
    "invoiceid orderid basketid transactionid cartid receiptid playlistid",
    "invoiceno invoice invoicenumber orderno ordernumber ordername basket billno",
)
# Where exports describe the browser and the campaign. Their `type` or `name` is not that of the event or the item.
_SURROUNDINGS = frozenset({"context", "device", "geo", "app_info", "traffic_source", "user_properties"})

# An earlier line beats a later one. Two columns on one line are a question for the user.
USUAL = {
    "item": _ranks(
        "itemid productid articleid contentid stockcode",
        "item product sku skuid itemsku productsku tisku lineitemsku asin aid iid pid itemcode productcode itemno "
        "itemnumber productno itemkey productkey itemidx variantid goodsid movieid trackid trackuri songid videoid "
        "bookid venueid poiid locationid placeid listingid newsid postid gameid tagid artistid businessid recipeid "
        "courseid jobid documentid clickarticleid isbn ean upc",
        "parentasin",
        _ITEM_LISTS,
        *_NOT_IDS,
    ),
    "session": _ranks(
        "sessionid usersession usersessionid sessionkey sessionuuid sessid gasessionid domainsessionid",
        "session visitid visit sid sessionno sessionnumber sessionidx",
        *_ORDERS,
    ),
    "user": _ranks(
        "userid customerid",
        "user customer",
        "uid memberid membernumber accountid customerno customernumber userkey useridx useruuid username reviewerid "
        "shopperid buyerid personid profileid householdid householdkey",
    ),
    "visitor": _ranks(
        "visitorid visitor anonymousid userpseudoid domainuserid fullvisitorid",
        "clientid cookieid distinctid networkuserid",
        "deviceid",
    ),
    "time": _ranks(
        "timestamp ts datetime eventtime eventtimestamp eventts eventdatetime derivedtstamp",
        "time tstamp collectortstamp timestampms timems timestamputc utctimestamp utctime unixtime unixtimestamp epoch "
        "occurredat clicktimestamp clicktime clickedat viewtime viewedat playedat actiontime invoicedate timeofday",
        "createdat originaltimestamp dvcecreatedtstamp servertimestamp servertime ordertime transactiontime",
        "date eventdate orderdate transactiondate purchasedate tdat",
    ),
    "event": _ranks(
        "productaction",
        "eventtype",
        "eventname",
        "event action actiontype behavior behaviour behaviortype behaviourtype interaction interactiontype",
        "type",
    ),
}
DATE = _ranks("date eventdate orderdate invoicedate transactiondate purchasedate day")
TIME_OFFSET = _ranks("timeframe offset offsetms timeoffset msoffset utcoffset tzoffset timezoneoffset timezone tz")
ITEM_LIST = _ranks(_ITEM_LISTS)
NOT_AN_ID = _ranks("parentasin", _ITEM_LISTS, *_NOT_IDS)
ORDER = _ranks(*_ORDERS)
QUANTITY = _ranks("quantity qty itemquantity tiquantity lineitemquantity")
ATTRIBUTES = {
    "title": _ranks(
        "title itemtitle producttitle movietitle booktitle itemname productname prodname trackname tiname lineitemname",
        "name label headline tagvalue",
        "description itemdescription productdescription",
    ),
    "category": _ranks(
        "category itemcategory productcategory categoryname categorycode ticategory maincategory venuecategory",
        "genre genres class department producttype producttypename productcategoryname categories",
        "categoryid",
    ),
    "brand": _ranks("brand itembrand productbrand brandname manufacturer vendor"),
    "price": _ranks("price unitprice itemprice productprice tiprice lineitemprice"),
}
TOTAL = r"(?i)(grand )?totals?:?|sum"  # what stands in a spreadsheet's last row


@lru_cache(4096)
def key(name: str) -> str:
    """`Item ID`, `itemId` and `item_id` share one key."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


def matches(columns: Iterable[str], usual: dict[str, int]) -> list[list[str]]:
    """The columns that have one of these names, in groups of equal merit, best first."""
    groups: dict[tuple[int, bool], list[str]] = {}
    for column in columns:
        # Exports nest their fields (`properties.product_id`, `item.id`), and people add units (`Time (UTC)`).
        path = re.sub(r"^(properties|context|hashed)_|_hash(ed)?$|\.\$\w+$|\s*\(.*\)$", "", column).split(".")
        if path[0] in _SURROUNDINGS and "session" not in path[-1].lower():
            continue
        spellings = (key(column), key(path[-1]), key("".join(path[-2:])), key(_singular(path[-2:])))
        if merits := [(usual[name], place > 0) for place, name in enumerate(spellings) if name in usual]:
            groups.setdefault(min(merits), []).append(column)
    return [groups[merit] for merit in sorted(groups)]


def _singular(path: list[str]) -> str:
    """`products.id` is a product's id."""
    return path[0].removesuffix("s") + path[1] if len(path) == 2 else ""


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
