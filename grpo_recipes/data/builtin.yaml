# The tools, values and phrasings of the `builtin` dataset. All are model-written.

# The values that each parameter takes.
words:
  city: [Paris, Tokyo, Cairo, Lima, Oslo, Berlin, Madrid, Rome, Dublin, Vienna, Lisbon, Prague, Athens, Seoul, Delhi,
    Sydney, Toronto, Boston, Chicago, Denver, Nairobi, Lagos, Bangkok, Manila, Warsaw, Helsinki, Zurich, Havana,
    Santiago, Istanbul, Dubai, Miami]
  country: [France, Japan, Egypt, Peru, Norway, Germany, Spain, Italy, Ireland, Austria, Portugal, Greece, India,
    Canada, Kenya, Nigeria, Poland, Finland, Cuba, Chile, Brazil, Mexico, Sweden, Vietnam, Morocco, Ghana, Nepal,
    Iceland]
  symbol: [AAPL, MSFT, AMZN, TSLA, NVDA, IBM, INTC, ORCL, NFLX, AMD, SONY, UBER, DIS, NKE, SAP, CSCO]
  word: [apple, river, window, garden, bridge, cloud, candle, forest, mirror, ladder, harbor, pencil, winter, castle,
    engine, island, basket, thunder, pillow, market, shadow, anchor, desert, lantern]
  dish: [pizza, sushi, pasta, tacos, curry, ramen, salad, soup, pancakes, dumplings, lasagna, risotto, falafel, burgers,
    waffles, noodles, paella, chili, bread, brownies]
  topic: [football, climate, space, music, health, travel, science, tennis, energy, movies, history, farming, robots,
    art, chess, fashion, politics, education, oceans, banking]
  contact: [Alice, Omar, Mei, Carlos, Priya, Tom, Sara, Ivan, Nina, Kofi, Laura, Hugo, Emma, Yuki, David, Fatima, Leo,
    Anna, Sam, Rosa, Peter, Maya, Daniel, Grace]
  language: [French, Spanish, German, Italian, Japanese, Korean, Dutch, Polish, Greek, Swedish, Arabic, Hindi]
  day: [Monday, Tuesday, Wednesday, Thursday, Friday, Saturday, Sunday]
  room: [kitchen, bedroom, office, garage, hallway, bathroom, attic, basement, studio, nursery]
  item: [apples, batteries, pencils, candles, towels, eggs, socks, lemons, notebooks, plates, onions, stamps]
# As the arguments of Python's range.
numbers:
  minutes: [2, 91]
  level: [1, 101]
  order_id: [100, 1000]
  nights: [2, 15]
  amount: [5, 200, 5]
  degrees: [15, 28]
  quantity: [2, 25]

tools:
  - name: get_weather
    description: Weather in a city.
    parameters: [city]
    phrasings:
      - What is the weather in {city}?
      - Is it raining in {city}?
      - Give me the forecast for {city}.
      - How warm is it in {city}?
  - name: get_time
    description: Local time in a city.
    parameters: [city]
    phrasings:
      - What time is it in {city}?
      - Tell me the local time in {city}.
      - How late is it in {city} now?
      - Check the clock for {city}.
  - name: get_population
    description: Population of a country.
    parameters: [country]
    phrasings:
      - How many people live in {country}?
      - What is the population of {country}?
      - Count the inhabitants of {country}.
      - I need the population figure for {country}.
  - name: get_capital
    description: Capital of a country.
    parameters: [country]
    phrasings:
      - What is the capital of {country}?
      - Name the capital city of {country}.
      - Which city is the capital of {country}?
      - Look up the capital for {country}.
  - name: stock_price
    description: Price of a stock.
    parameters: [symbol]
    phrasings:
      - What is {symbol} trading at?
      - Get the stock price of {symbol}.
      - How much is one share of {symbol}?
      - Quote {symbol} for me.
  - name: define_word
    description: Meaning of a word.
    parameters: [word]
    phrasings:
      - What does {word} mean?
      - Define {word}.
      - Look up {word} in the dictionary.
      - Explain the word {word}.
  - name: find_recipe
    description: Recipe for a dish.
    parameters: [dish]
    phrasings:
      - How do I make {dish}?
      - Find a recipe for {dish}.
      - I want to cook {dish} tonight.
      - Teach me to prepare {dish}.
  - name: search_news
    description: News on a topic.
    parameters: [topic]
    phrasings:
      - Any news about {topic}?
      - Show the headlines on {topic}.
      - What is the latest on {topic}?
      - Find recent articles about {topic}.
  - name: call_contact
    description: Phone a contact.
    parameters: [contact]
    phrasings:
      - Call {contact}.
      - Get {contact} on the phone.
      - Please ring {contact} now.
      - Dial {contact} for me.
  - name: set_timer
    description: Start a timer.
    parameters: [minutes]
    phrasings:
      - Set a timer for {minutes} minutes.
      - Count down {minutes} minutes.
      - Alert me in {minutes} minutes.
      - Start a {minutes} minute timer.
  - name: set_volume
    description: Set the speaker volume.
    parameters: [level]
    phrasings:
      - Set the volume to {level}.
      - Turn the sound to {level}.
      - Make the speaker volume {level}.
      - Volume {level}, please.
  - name: track_order
    description: Status of an order.
    parameters: [order_id]
    phrasings:
      - Where is order {order_id}?
      - Track order {order_id}.
      - Has order {order_id} shipped?
      - Give me the status of order {order_id}.
  - name: translate
    description: Translate a word.
    parameters: [word, language]
    phrasings:
      - Translate {word} into {language}.
      - How do you say {word} in {language}?
      - What is the {language} word for {word}?
      - I need {word} in {language}.
  - name: book_hotel
    description: Book a hotel.
    parameters: [city, nights]
    phrasings:
      - Book a hotel in {city} for {nights} nights.
      - I need a room for {nights} nights in {city}.
      - Reserve {nights} nights in {city}.
      - Find me a place to stay in {city}, {nights} nights.
  - name: find_flight
    description: Find a flight.
    parameters: [city, day]
    phrasings:
      - Find a flight to {city} on {day}.
      - I want to fly to {city} on {day}.
      - Any {day} flights to {city}?
      - On {day} I need a plane to {city}.
  - name: send_money
    description: Send money to a contact.
    parameters: [contact, amount]
    phrasings:
      - Send {amount} dollars to {contact}.
      - Pay {contact} {amount} dollars.
      - Transfer {amount} to {contact}.
      - I owe {contact} {amount} dollars, please pay it.
  - name: set_temperature
    description: Heat or cool a room.
    parameters: [room, degrees]
    phrasings:
      - Set the {room} to {degrees} degrees.
      - Make it {degrees} degrees in the {room}.
      - Heat the {room} to {degrees}.
      - I want {degrees} degrees in the {room}.
  - name: add_to_cart
    description: Add an item to the cart.
    parameters: [item, quantity]
    phrasings:
      - Add {quantity} {item} to my cart.
      - Buy {quantity} {item}.
      - Put {item} in the cart, {quantity} of them.
      - I need {quantity} more {item} from the shop.
  - name: plan_meeting
    description: Schedule a meeting.
    parameters: [contact, day]
    phrasings:
      - Schedule a meeting with {contact} on {day}.
      - I want to meet {contact} on {day}.
      - Put {contact} in my calendar for {day}.
      - On {day}, set up a meeting with {contact}.
  - name: find_restaurant
    description: Find a restaurant.
    parameters: [dish, city]
    phrasings:
      - Where can I eat {dish} in {city}?
      - Find a restaurant for {dish} in {city}.
      - Who serves {dish} in {city}?
      - I am in {city} and want to go out for {dish}.
