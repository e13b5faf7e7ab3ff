import os

import orjson
from mosec import Server, Worker
from ranking import Ranking

BATCH = int(os.environ["PEER_BATCH"])


class Rank(Worker):
    def __init__(self):
        super().__init__()
        self.ranking = Ranking()

    def deserialize(self, data):
        return orjson.loads(data)

    def forward(self, data):
        return self.ranking.rank(data) if BATCH > 1 else self.ranking.rank([data])[0]

    def serialize(self, data):
        return orjson.dumps(data)


if __name__ == "__main__":
    server = Server()
    server.append_worker(Rank, num=1, max_batch_size=BATCH, max_wait_time=1, route="/rank")
    server.run()
