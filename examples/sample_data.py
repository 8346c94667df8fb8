"""Usage: sample_data.py DIRECTORY. Writes the made-up data that docs/guides/ trains on."""

import math
import random
import sys
from pathlib import Path

rng = random.Random(1)
TOPICS = [
    ["cat", "dog", "horse", "sheep"],
    ["red", "green", "blue", "yellow"],
    ["rain", "snow", "wind", "fog"],
    ["bread", "rice", "soup", "cheese"],
]
TEAMS = [["ann", "bob", "cyd"], ["dan", "eve", "fay"], ["gus", "hal", "ida"]]


def write(name, lines):
    (folder / name).write_text("".join(f"{line}\n" for line in lines))


def sentences(count):
    """Each keeps to one topic."""
    for _ in range(count):
        yield " ".join(rng.choices(rng.choice(TOPICS), k=8))


def messages():
    """Who wrote to whom, and how often: mostly to their own team."""
    people = [(person, team) for team in TEAMS for person in team]
    for sender, team in people:
        for receiver, _ in people:
            if sender < receiver:
                yield f"{sender} {receiver} {rng.randint(20, 40) if receiver in team else 1}"


def clicks(day, count):
    """Some sites and ads draw more clicks than others. Ten new ads come every day."""
    yield "click,site,ad,price"
    for _ in range(count):
        site, ad, price = rng.randrange(50), rng.randrange(10 * day, 10 * day + 30), rng.random()
        chance = 1 / (1 + math.exp(1 + math.sin(site) + 2 * math.sin(ad * ad) + price))
        yield f"{int(rng.random() < chance)},site{site},ad{ad},{10 * price:.2f}"


def fruit(count):
    """Lemons and limes differ in colour, melons in weight, and a few weights are missing."""
    yield "weight,colour,fruit"
    kinds = [("lemon", 110, "yellow"), ("lime", 70, "green"), ("melon", 900, "yellow")]
    for name, weight, colour in rng.choices(kinds, k=count):
        grams = round(rng.gauss(weight, weight / 5)) if rng.random() < 0.95 else ""
        yield f"{grams},{colour if rng.random() < 0.9 else 'green'},{name}"


def ratings(count):
    """Everyone loves one genre, and likes the first films of any genre better than the last."""
    genres = ["comedy", "drama", "horror", "western"]
    films = [(genre, number) for genre in genres for number in range(1, 11)]
    pairs = [(user, film) for user in range(1, 501) for film in films]
    for user, (genre, number) in rng.sample(pairs, count):
        stars = rng.gauss(3.4 + 1.5 * (genre == genres[user % 4]) - 0.2 * number, 0.3)
        yield f"{user},{genre}-{number},{min(max(round(2 * stars) / 2, 0.5), 5)}"


if len(sys.argv) != 2 or sys.argv[1].startswith("-"):
    sys.exit(__doc__)
folder = Path(sys.argv[1])
folder.mkdir(parents=True, exist_ok=True)
write("text.txt", sentences(5000))
write("edges.txt", messages())
for day, name in enumerate(["monday", "tuesday", "wednesday"]):
    write(f"{name}.csv", clicks(day, 20_000))
write("fruit.csv", fruit(2000))
write("fruit-held-out.csv", fruit(500))
rated = list(ratings(11_000))
write("ratings.csv", ["user_id,film,rating", *rated[:10_000]])
write("ratings-held-out.csv", ["user_id,film,rating", *rated[10_000:]])
