"""A no-op route, as an upper bound on FastAPI's throughput. The only argument is the port."""

import sys

import uvicorn
from fastapi import FastAPI

app = FastAPI()


@app.get("/users/{user_id}/recommendations")
async def echo_user_id(user_id: str) -> dict[str, str]:
    return {"user_id": user_id}


if __name__ == "__main__":
    uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), access_log=False)
