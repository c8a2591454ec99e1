# From the repository's root:  docker build -f workflows/archives/Dockerfile -t rsmap .
FROM python:3.14
COPY LICENSE README.md constraints.txt pyproject.toml /source/
COPY rsmap /source/rsmap
RUN pip install --no-cache-dir --constraint /source/constraints.txt '/source[s3]' \
    && useradd --create-home mapper
USER mapper
WORKDIR /home/mapper
