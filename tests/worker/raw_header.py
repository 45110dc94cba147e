"""No client will write a header name that is not UTF-8, so this alters a finished batch."""

import asyncio
import struct

from aiokafka import AIOKafkaProducer
from aiokafka.record.util import calc_crc32c

PLACEHOLDER = "@@"
CRC_AT, ATTRIBUTES_AT = 17, 21


def produce_with_header_name(bootstrap, topic, partition, key, value, name):
    async def produce():
        async with AIOKafkaProducer(bootstrap_servers=bootstrap) as producer:
            batch = producer.create_batch()
            batch.append(key=key, value=value, timestamp=None, headers=[(PLACEHOLDER, b"x")])
            data = bytearray(batch._build())
            data[-4:-2] = name
            struct.pack_into(">I", data, CRC_AT, calc_crc32c(bytes(data[ATTRIBUTES_AT:])))
            batch._build = lambda: bytes(data)
            await (await producer.send_batch(batch, topic, partition=partition))

    asyncio.run(produce())
