"""A recommender's day: publish a model, apply hourly deltas, retrieve within a genre, re-score.

    python examples/hourly_deltas.py

It makes up its own films and viewers, and needs pyarrow to write them. The engine `cinema` must not
exist yet, and is deleted at the end. EMBED_URL and EMBED_KEY name the server and an admin key.
"""

import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from tpu_embedding_client import Client, Conflict, Feature

ENGINE = "cinema"
GENRES = ("comedy", "drama", "horror", "western")
FILMS, VIEWERS, DIM = 2000, 100, 16
VIEWER = "viewer-7"


class Trainer:
    """Stands for the training job, which writes a Parquet file for each table."""

    def __init__(self, folder):
        self.folder, self.random = folder, np.random.default_rng(0)
        self.vectors = {"films": {}, "viewers": {}}

    def checkpoint(self, hour):
        viewers = [f"viewer-{number}" for number in range(VIEWERS)]
        return self._films(hour, range(FILMS), []) | {
            "viewers": self._rows(hour, "viewers", viewers)
        }

    def delta(self, hour):
        """Some films have been trained further, some are new, and some are withdrawn."""
        known = self.random.permutation(list(self.vectors["films"])).tolist()
        new = range(max(known) + 1, max(known) + 21)
        return self._films(hour, [*known[:200], *new], withdrawn=known[-100:])

    def _films(self, hour, keys, withdrawn):
        tables = {"films": self._rows(hour, "films", keys)}
        # A filter is a table of which only the keys matter.
        for genre in GENRES:
            members = [key for key in keys if genre_of(key) == genre]
            tables[genre] = {"file": self._save(hour, genre, members, [[0.0]] * len(members))}
        if withdrawn:
            for key in withdrawn:
                del self.vectors["films"][key]
            path = self.folder / f"{hour}-withdrawn.parquet"
            pq.write_table(pa.table({"film": withdrawn}), path)
            tables = {name: table | {"delete_file": path} for name, table in tables.items()}
        return tables

    def _rows(self, hour, table, keys):
        rows = self.random.standard_normal((len(keys), DIM), np.float32)
        self.vectors[table].update(zip(keys, rows, strict=True))
        return {"file": self._save(hour, table, keys, rows)}

    def _save(self, hour, table, keys, rows):
        path = self.folder / f"{hour}-{table}.parquet"
        pq.write_table(pa.table({"key": list(keys), "embedding": list(rows)}), path)
        return path


def genre_of(film):
    return GENRES[film % len(GENRES)]


def publish(client, tables, hour, after):
    """All the tables change as one version, and only if the hour before has gone in."""
    try:
        done = client.import_tables(ENGINE, tables, mode="upsert", label=hour, if_label=after)
    except Conflict as error:
        if error.code != "label_mismatch":
            raise
        print(f"{hour} was refused: {error}")
        return
    films = done.tables["films"]
    print(f"{hour} is version {done.version}: {films.rows} films in, {films.deleted} out")


def recommend(client, genre, just_watched):
    """Retrieves by the viewer's lasting taste, and orders those by tonight's films."""
    viewer = Feature([VIEWER], table="viewers")
    hits = client.search(ENGINE, "films", query=viewer, k=50, within=genre, exclude=[just_watched])
    (candidates,) = hits.keys
    tonight = Feature(bags=[just_watched], combiner="mean")
    (scores,) = client.score(ENGINE, "films", query=tonight, candidates=candidates).scores
    # A film that was withdrawn between the two calls scores NaN, which sorts last.
    return [(candidates[at], scores[at]) for at in np.argsort(-scores)[:5]]


def main():
    with Client() as client, tempfile.TemporaryDirectory() as folder:
        client.create_engine(ENGINE, {})  # A conflict, if someone else has tables under this name.
        try:
            trainer = Trainer(Path(folder))
            publish(client, trainer.checkpoint("09h"), "09h", after=None)
            publish(client, trainer.delta("10h"), "10h", after="09h")
            publish(client, trainer.delta("11h"), "11h", after="10h")
            served = {table: dict(rows) for table, rows in trainer.vectors.items()}
            trainer.delta("12h")  # This one is late.
            publish(client, trainer.delta("13h"), "13h", after="12h")

            just_watched = sorted(served["films"])[:3]
            print(f"Westerns for {VIEWER}, who has just watched {just_watched}:")
            for film, score in recommend(client, "western", just_watched):
                print(f"  film {film}: {score:.4f}")
        finally:
            client.delete_engine(ENGINE)
    return served


if __name__ == "__main__":
    main()
