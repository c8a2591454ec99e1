# From the repository's root:  docker build -f workflows/archives/Dockerfile -t rsmap .
FROM python:3.12
COPY LICENSE README.md pyproject.toml /source/
COPY rsmap /source/rsmap
RUN pip install --no-cache-dir '/source[s3]' && useradd --create-home mapper
USER mapper
WORKDIR /home/mapper
