"""Generate a synthetic outdoor shop as two CSV files: events and products."""

import csv
import itertools
import random
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

CUSTOMER_COUNT = 900
HISTORY_DAYS = 60
SIZES = ("S", "M", "L")
BRANDS = ("Alder", "Brindle", "Cairn", "Drift", "Ember", "Fjell", "Gale", "Heath")
COLOURS = ("Black", "Moss", "Navy", "Rust", "Sand")

# Each dict is a bundle of categories that are bought together, and maps a category to its base price.
# The suffix * marks a category with size variants, and + marks a consumable.
BUNDLES_BY_ACTIVITY = {
    "Camping": (
        {"Tent": 240, "Sleeping Bag": 130, "Sleeping Mat": 60},
        {"Stove": 55, "Gas Canister+": 7, "Cook Set": 35},
    ),
    "Hiking": (
        {"Hiking Boots*": 150, "Wool Socks*": 16, "Boot Wax+": 9},
        {"Daypack": 80, "Water Bottle": 18, "Rain Jacket*": 160},
    ),
    "Climbing": (
        {"Harness*": 70, "Rope": 170, "Belay Device": 28},
        {"Climbing Shoes*": 115, "Chalk Bag": 20, "Chalk+": 6},
    ),
    "Cycling": (
        {"Helmet*": 75, "Bike Light": 35, "Jersey*": 60},
        {"Pump": 30, "Inner Tube+": 7, "Chain Oil+": 10},
    ),
    "Running": (
        {"Trail Shoes*": 125, "Running Shorts*": 38, "Energy Gel+": 3},
        {"Head Torch": 42, "Running Vest*": 95, "Soft Flask": 17},
    ),
    "Paddling": (
        {"Kayak": 620, "Paddle": 110, "Life Jacket*": 85},
        {"Wetsuit*": 140, "Dry Bag": 22, "Sun Cream+": 12},
    ),
}
ITEM_HEADER = ("sku", "title", "group", "activity", "category", "brand", "colour", "size", "price", "stock")
EVENT_HEADER = ("customer_id", "sku", "event_type", "order_id", "timestamp")


class Product(NamedTuple):
    product_id: str
    activity: str
    bundle: tuple[str, ...]  # the categories that are bought together with this one
    category: str
    brand: str
    colour: str
    price: float
    popularity: float

    def format_sku(self, size: str) -> str:
        return f"{self.product_id}-{size.lower()}" if self.category.endswith("*") else self.product_id


def write_shop(output_directory: Path, seed: int = 0) -> tuple[Path, Path]:
    """Write events up to the current time, and products. Returns (events path, products path)."""
    rng = random.Random(seed)
    products = list(_generate_products(rng))
    now = datetime.now(UTC).replace(microsecond=0)
    events = [
        row
        for customer_number in range(1, CUSTOMER_COUNT + 1)
        for row in _generate_customer_events(customer_number, products, now, rng)
    ]
    rows_by_path = {
        output_directory / "events.csv": [EVENT_HEADER, *sorted(events, key=lambda row: row[-1])],
        output_directory / "products.csv": [
            (*ITEM_HEADER, "repeatable"),
            *(row for product in products for row in _generate_variant_rows(product, rng)),
        ],
    }
    for path, rows in rows_by_path.items():
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows(rows)
    events_file, products_file = rows_by_path
    return events_file, products_file


def _generate_products(rng: random.Random) -> Iterator[Product]:
    for activity, bundles in BUNDLES_BY_ACTIVITY.items():
        for bundle, (price_tier, brand) in itertools.product(bundles, enumerate(BRANDS)):
            for category, base_price in bundle.items():
                product_id = f"{brand} {category.rstrip('*+')}".lower().replace(" ", "-")
                price = round(base_price * (0.7 + 0.1 * price_tier) * rng.uniform(0.9, 1.1)) - 0.01
                colour, popularity = rng.choice(COLOURS), rng.lognormvariate(0, 0.6)
                yield Product(product_id, activity, tuple(bundle), category, brand, colour, price, popularity)


def _generate_variant_rows(product: Product, rng: random.Random) -> Iterator[tuple[str, ...]]:
    has_sizes, is_consumable, name = (
        product.category.endswith("*"),
        product.category.endswith("+"),
        product.category.rstrip("*+"),
    )
    colour = "" if is_consumable else product.colour
    for size in SIZES if has_sizes else ("",):
        title = ", ".join(filter(None, (f"{product.brand} {name}", colour, size)))
        stock = 0 if rng.random() < 0.05 else rng.randint(1, 60)
        descriptive_fields = (
            product.activity,
            name,
            product.brand,
            colour,
            size,
            f"{product.price:.2f}",
            str(stock),
        )
        yield (
            product.format_sku(size),
            title,
            product.product_id if has_sizes else "",
            *descriptive_fields,
            "yes" if is_consumable else "no",
        )


def _generate_customer_events(
    customer_number: int, products: list[Product], now: datetime, rng: random.Random
) -> Iterator[tuple[str, ...]]:
    """Yield the event rows of a customer who prefers two activities, two brands, a colour and a size."""
    activities, brands = rng.sample(list(BUNDLES_BY_ACTIVITY), 2), rng.sample(BRANDS, 2)
    colour, size = rng.choice(COLOURS), rng.choice(SIZES)
    repurchased_products: dict[str, Product] = {}

    def sample_products(candidates: list[Product], count: int) -> list[Product]:
        weights = [
            p.popularity * (8 if p.brand in brands else 1) * (2 if p.colour == colour else 1)
            for p in candidates
        ]
        return rng.choices(candidates, weights, k=count)

    session_ages_days = sorted(
        (rng.uniform(0.1, HISTORY_DAYS) for _ in range(rng.randint(2, 6))), reverse=True
    )
    for session_index, age_days in enumerate(session_ages_days):
        activity = rng.choices([*activities, rng.choice(list(BUNDLES_BY_ACTIVITY))], (6, 3, 1))[0]
        viewed = sample_products(
            [product for product in products if product.activity == activity], rng.randint(2, 5)
        )
        session_events = [(product, "view", "") for product in viewed]
        if rng.random() < 0.6:
            order, anchor_product = f"order-{customer_number}-{session_index + 1}", viewed[-1]
            extra_categories = [
                category
                for category in anchor_product.bundle
                if category != anchor_product.category and rng.random() < 0.6
            ]
            basket = [
                anchor_product,
                *(
                    repurchased_products.get(name)
                    or sample_products([p for p in products if p.category == name], 1)[0]
                    for name in extra_categories
                ),
            ]
            basket += [p for p in repurchased_products.values() if p not in basket and rng.random() < 0.4]
            repurchased_products |= {
                product.category: product for product in basket if product.category.endswith("+")
            }
            session_events += [
                (anchor_product, "cart", ""),
                *((product, "purchase", order) for product in basket),
            ]
            if rng.random() < 0.05:
                session_events.append((anchor_product, "return", order))
        for minute, (product, event_type, order_id) in enumerate(session_events):
            time = now - timedelta(minutes=round(age_days * 24 * 60) - minute)
            yield (
                f"customer-{customer_number}",
                product.format_sku(size),
                event_type,
                order_id,
                time.isoformat(),
            )
