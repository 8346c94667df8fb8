"""Made-up text whose right neighbours are known: each line keeps to one topic."""

import numpy as np

TOPICS = 5
LINE = 20


def write_topics(path, words, tokens=300_000):
    """Words are named tTOPIC_RANK, and follow Zipf's law within their topic."""
    random = np.random.default_rng(words)
    shares = 1 / np.arange(1, words // TOPICS + 1)
    ranks = random.choice(len(shares), (tokens // LINE, LINE), p=shares / shares.sum())
    with path.open("w") as text:
        for topic, line in zip(random.integers(TOPICS, size=len(ranks)), ranks, strict=True):
            print(*(f"t{topic}_{rank}" for rank in line), file=text)
    return path


def topic_purity(vectors):
    """The share of words whose nearest neighbour is of their own topic."""
    words = vectors.index_to_key
    return np.mean([vectors.most_similar(w, topn=1)[0][0][:2] == w[:2] for w in words])


def topic_purity_of_file(path):
    """The same for vectors in word2vec's text format, without the seconds of importing gensim."""
    lines = [line.split() for line in path.read_text().splitlines()[1:]]
    vectors = np.array([line[1:] for line in lines], float)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    nearest = (vectors @ vectors.T - 2 * np.eye(len(lines))).argmax(1)
    topics = np.array([line[0][:2] for line in lines])
    return np.mean(topics[nearest] == topics)
