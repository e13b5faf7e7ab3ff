"""FastAPI, pydantic and ONNX Runtime, by the book."""

import sys

import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel, create_model
from ranking import Ranking

ranking = Ranking()
numbers = dict.fromkeys(ranking.names["numbers"], (float | None, None))
context, candidate = (
    dict.fromkeys(ranking.names[part], (str | None, None)) for part in ("context", "candidate")
)
Context = create_model("Context", **numbers, **context)
Candidate = create_model("Candidate", **candidate)


class RankRequest(BaseModel):
    context: Context
    candidates: list[Candidate]


class Result(BaseModel):
    index: int
    probability: float


class RankResponse(BaseModel):
    version: str
    results: list[Result]


app = FastAPI()


@app.post("/rank")
async def rank(request: RankRequest) -> RankResponse:
    values = {"context": vars(request.context), "candidates": list(map(vars, request.candidates))}
    return ranking.rank([values])[0]


if __name__ == "__main__":
    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), access_log=False)
