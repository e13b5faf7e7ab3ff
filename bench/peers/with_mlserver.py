"""MLServer at its fastest: a custom handler, in the server's own process."""

import asyncio
import sys

import orjson
import uvloop
from fastapi import Request, Response
from mlserver import MLModel, MLServer, ModelSettings, Settings
from mlserver.handlers import custom_handler
from ranking import Ranking


class Rank(MLModel):
    async def load(self):
        self.ranking = Ranking()
        return True

    @custom_handler(rest_path="/rank")
    async def rank(self, request: Request) -> Response:
        (answer,) = self.ranking.rank([orjson.loads(await request.body())])
        return Response(orjson.dumps(answer), media_type="application/json")


async def main(port):
    settings = Settings(
        host="127.0.0.1",
        http_port=port,
        grpc_port=0,
        metrics_endpoint=None,
        parallel_workers=0,
        debug=False,
    )
    await MLServer(settings).start([ModelSettings(name="rank", implementation=Rank)])


if __name__ == "__main__":
    uvloop.install()
    asyncio.run(main(int(sys.argv[1])))
