import asyncio

from countwise_service.batch_loader import BatchLoader


def test_concurrent_loads_are_batched_into_query_that_starts_after_them():
    queries, query_started, query_released = [], asyncio.Event(), asyncio.Event()

    async def query_rows(keys):
        queries.append(set(keys))
        query_started.set()
        await query_released.wait()
        return {key: len(queries) for key in keys if key != "missing"}

    async def load_concurrently():
        loader = BatchLoader(query_rows)
        first_task = asyncio.create_task(loader.load("a"))
        await query_started.wait()
        cancelled_task, *later_tasks = (asyncio.create_task(loader.load(key)) for key in ("c", "a", "b", "missing"))
        await asyncio.sleep(0)
        cancelled_task.cancel()
        query_released.set()
        return await asyncio.gather(first_task, *later_tasks)

    assert asyncio.run(load_concurrently()) == [1, 2, 2, None]
    assert queries == [{"a"}, {"a", "b", "c", "missing"}]
