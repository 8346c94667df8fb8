"""A scikit-learn pipeline behind FastAPI, for uvicorn. $PIPELINE names its pickle.

It is the fast way to write one: no validation of the body, no thread for the handler, and no
encoder for the answer."""

import os
import pickle
from pathlib import Path

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse

app = FastAPI()
pipeline = pickle.loads(Path(os.environ["PIPELINE"]).read_bytes())


@app.post("/predict")
async def predict(request: Request) -> JSONResponse:
    chances = pipeline.predict_proba((await request.json())["rows"])[:, 1].tolist()
    return JSONResponse({"predictions": [{"values": [chance]} for chance in chances]})
