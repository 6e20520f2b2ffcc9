"""Made-up rows in the layouts of well-known exports and public datasets."""

import json

import pytest

import nextitem
from nextitem import NextItemError
from tests.data.views import items_of, letters_of, table, times_of, users_of

# Each has one session with the items 11 and 22, unless it says otherwise, and then the columns that are to be chosen.
LAYOUTS = {
    "RetailRocket": (
        "timestamp,visitorid,event,itemid,transactionid\n1433221332117,5,view,11,NA\n1433221333117,5,view,22,NA\n",
        {"user": "visitorid", "event": "event", "session": None},
    ),
    "Yoochoose buys": (
        "4,2014-04-06T18:44:58.314Z,11,12462,1\n4,2014-04-06T18:44:58.325Z,22,10471,1\n",
        {"session": "column1", "time": "column2"},
    ),
    "Taobao": (
        "1,11,2520377,pv,1511544070\n1,22,2520771,buy,1511544170\n",
        {"event": "column4", "time": "column5"},
    ),
    "Instacart": ("order_id,product_id,add_to_cart_order,reordered\n2,11,1,1\n2,22,2,0\n", {"session": "order_id"}),
    "MovieLens csv": ("userId,movieId,rating,timestamp\n1,22,4.0,964982931\n1,11,4.5,964982703\n", {"user": "userId"}),
    "MovieLens dat": ("1::11::5::978300760\n1::22::3::978300769\n", {"time": "column4"}),
    "Gowalla": (
        "0\t2010-10-19T23:55:27Z\t30.2359\t-97.7951\t22\n0\t2010-10-19T23:50:43Z\t30.2691\t-97.7493\t11\n",
        {"item": "column5"},
    ),
    "Foursquare": (
        "470\t11\t4bf\tCafé\t40.71\t-74.0\t-240\tTue Apr 03 18:00:09 +0000 2012\n"
        "470\t22\t4bf\tBar\t40.61\t-74.04\t-240\tTue Apr 03 18:10:09 +0000 2012\n",
        {"time": "column8"},
    ),
    "Amazon reviews": (
        '{"reviewerID": "A1", "asin": "11", "reviewTime": "09 13, 2009", "unixReviewTime": 1252800000}\n'
        '{"reviewerID": "A1", "asin": "22", "reviewTime": "09 13, 2009", "unixReviewTime": 1252800009}\n',
        {"user": "reviewerID", "time": "unixReviewTime"},
    ),
    "H&M": (
        "t_dat,customer_id,article_id,price,sales_channel_id\n2018-09-20,c0,11,0.05,2\n2018-09-20,c0,22,0.03,2\n",
        {"time": "t_dat", "price": "price"},
    ),
    "Shopify": (
        "Name,Email,Paid at,Created at,Lineitem quantity,Lineitem name,Lineitem price,Lineitem sku,Id\n"
        "#1001,a@example.com,2024-01-30 09:00:00 -0500,2024-01-29 07:01:00 -0500,1,Mug,9.50,11,5001\n"
        "#1001,a@example.com,,2024-01-29 07:01:00 -0500,2,Tea,4.00,22,\n",
        {"session": "Name", "time": "Created at", "title": "Lineitem name", "user": None},
    ),
    "Snowplow": (
        "collector_tstamp,derived_tstamp,event,event_name,user_id,domain_userid,network_userid,domain_sessionidx,"
        "domain_sessionid,page_url,page_urlpath,ti_sku\n"
        "2024-01-29 07:01:09,2024-01-29 07:01:00.1,page_view,page_view,,d1,n1,3,s1,https://example.com/11,11,\n"
        "2024-01-29 07:01:09,2024-01-29 07:01:05.1,page_view,page_view,u1,d1,n1,3,s1,https://example.com/22,22,\n",
        {"item": "page_urlpath", "session": "domain_sessionid", "time": "derived_tstamp", "visitor": "domain_userid"},
    ),
    "Segment warehouse": (
        "id,anonymous_id,user_id,context_page_url,event,name,product_id,sku,original_timestamp,timestamp\n"
        "m1,a1,,/p/1,product_viewed,Mug,11,M-1,2024-01-29T07:01:00Z,2024-01-29T07:01:01Z\n"
        "m2,a1,u1,/p/2,product_viewed,Tea,22,T-1,2024-01-29T07:02:00Z,2024-01-29T07:02:01Z\n",
        {"item": "product_id", "time": "timestamp", "visitor": "anonymous_id"},
    ),
    "GA4 flattened": (
        "event_date,event_timestamp,event_name,user_pseudo_id,ga_session_id,item_id,item_name\n"
        "20240129,1706511660000000,view_item,1.5,1706511600,11,Mug\n"
        "20240129,1706511661000000,page_view,1.5,1706511600,(not set),(not set)\n"
        "20240129,1706511662000000,view_item,1.5,1706511600,22,Tea\n",
        {"time": "event_timestamp", "title": "item_name"},
    ),
    "Coveo": (
        "session_id_hash,event_type,product_action,product_sku_hash,server_timestamp_epoch_ms,hashed_url\n"
        "s,event_product,detail,11,1550885210881,u1\ns,pageview,,,1550885213307,u2\n"
        "s,event_product,add,22,1550885215484,u3\n",
        {"event": "product_action", "time": "server_timestamp_epoch_ms"},
    ),
    "Tianchi": (
        "user_id,item_id,behavior_type,time\n1,11,1,2014-12-06 02\n1,22,1,2014-12-06 02\n",
        {"event": "behavior_type", "time": "time"},
    ),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_layout_needs_no_options(write, name):
    content, expected = LAYOUTS[name]
    path = write(content)
    assert items_of(nextitem.read(path, ties="keep")) == [["11", "22"]]
    chosen = nextitem.inspect(path).columns
    assert {role: chosen.get(role, {}).get("column") for role in expected} == expected


def test_ga4_from_bigquery(read):
    def event(second, name, visitor, *items):
        parameters = [
            {"key": "page_title", "value": {"string_value": "Shop"}},
            {"key": "ga_session_id", "value": {"int_value": "1706511600"}},
        ]
        return {
            "event_date": "20240129",
            "event_timestamp": f"17065116{second}000000",
            "event_name": name,
            "event_params": parameters,
            "user_id": None,
            "user_pseudo_id": visitor,
            "device": {"category": "mobile"},
            "items": [{"item_id": item, "item_name": item.upper(), "item_category": "Cups"} for item in items],
        }

    events = [event(10, "page_view", "1.1"), event(11, "view_item", "1.1", "a"), event(12, "view_item", "2.2", "x")]
    log = read("\n".join(map(json.dumps, [*events, event(13, "view_item_list", "1.1", "b", "c")])), ties="keep")
    assert (letters_of(log), users_of(log), log.dropped) == (["abc", "x"], ["1.1", "2.2"], {"no item": 1})
    assert log.catalogue.columns == {"title": list("ABCX"), "category": ["Cups"] * 4}
    assert any("event_name <>" in message for message in log.messages)


def test_segment_events(read):
    def track(second, item, user):
        return {
            "type": "track",
            "event": "Product Viewed",
            "anonymousId": "c1",
            "userId": user,
            "context": {"page": {"url": "/"}, "device": {"id": "d", "type": "ios"}},
            "properties": {"product_id": item, "name": item.upper(), "price": 2.5},
            "timestamp": f"2024-01-29T07:01:{second}.000Z",
            "sentAt": "2024-01-29T08:00:00.000Z",
        }

    order = track(13, "", "ann") | {
        "event": "Order Completed",
        "properties": {"order_id": "o1", "products": [{"product_id": "a"}, {"product_id": "b"}]},
    }
    log = read("\n".join(map(json.dumps, [track(10, "a", None), track(11, "b", "ann"), track(12, "b", "ann"), order])))
    assert (letters_of(log), users_of(log)) == (["abbab"], ["ann"])
    assert log.ids.event_types.ids == ["Product Viewed", "Order Completed"]
    assert log.catalogue.columns == {"title": ["A", "B"], "price": [2.5, 2.5]}


def test_ids_that_last_for_days_are_users_when_there_is_no_header(read):
    log = read("7,a,1511544070\n7,b,1511544080\n7,c,1511944070\n")
    assert (letters_of(log), users_of(log)) == (["ab", "c"], ["7", "7"])


def test_asins_are_items_wherever_they_stand(read):
    log = read("B00004TFT1,A1X,5.0,1252800000\n0439886341,A1X,4.0,1252800060\n")
    assert items_of(log) == [["B00004TFT1", "0439886341"]]


def test_bare_quotes_far_down_a_tab_separated_file_are_text(read):
    songs = ["Plain"] * 3000 + ['12" Mix', '"Heroes" (live)', '"Unclosed', "Last"]
    rows = [f"user_1\t2009-05-04T23:08:57Z\tartist\t{song}" for song in songs]
    log = read("\n".join(rows), item_col=4, ties="keep")
    assert (items_of(log), log.dropped) == ([songs], {})


def test_two_columns_that_could_be_meant_are_both_named_with_the_option(read):
    content = table("userID\tartistID\ttagID\tday\tmonth\tyear", "2\t52\t13\t1\t4\t2009")
    with pytest.raises(NextItemError, match=r"'artistID' or 'tagID'.*--item-col"):
        read(content)
    log = read(content, item_col="tagid")
    assert (items_of(log), times_of(log)) == ([["13"]], ["2009-04-01T00:00:00"])


def test_a_layout_is_remembered_but_yields_to_options_and_to_other_layouts(read):
    content = table("Bericht", "", "Besuch;Ware;Farbe", "1;a;x", "1;b;y")
    layout = json.loads(json.dumps(read(content, session_col="Besuch", item_col="Ware").layout))
    assert letters_of(read(content, like=layout)) == ["ab"]
    assert letters_of(read(content, like=layout, item_col="Farbe")) == ["xy"]
    assert letters_of(read(table("session,item", "1,q"), like=layout)) == ["q"]
